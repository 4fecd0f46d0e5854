"""The names of a model's inputs and outputs, and which of their axes vary."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

from mezzo._C import Tensor


@dataclasses.dataclass(frozen=True)
class Dim:
    """A variable axis in `dynamic_shapes`. Its bounds are hints, and are not checked."""

    name: str
    min: int | None = None
    max: int | None = None

    AUTO: ClassVar["Dim"]
    DYNAMIC: ClassVar["Dim"]
    STATIC: ClassVar[None] = None


Dim.AUTO = Dim.DYNAMIC = Dim("")

Axes = dict[int, str]


@dataclasses.dataclass(eq=False)
class Port:
    """An input or an output."""

    name: str
    tensor: Tensor
    #: What the caller says of its axes.
    spec: Any = None

    def axes(self) -> Axes:
        spec, rank = self.spec or {}, len(self.tensor.shape)
        axes = {}
        for axis, dim in spec.items() if isinstance(spec, Mapping) else enumerate(spec):
            if not -rank <= axis < rank:
                raise ValueError(
                    f"onnx.export: '{self.name}' has {rank} axes, and so no axis {axis}"
                )
            if isinstance(dim, Dim | str):
                name = dim.name if isinstance(dim, Dim) else dim
                axes[axis % rank] = name or f"{self.name}_{axis}"
        return axes


def ports_in(value: Any, name: str, spec: Any = None) -> Iterator[Port]:
    """In the order of `take_apart`. `spec` has the structure of `value`."""
    if isinstance(value, Tensor):
        yield Port(name, value, spec)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from ports_in(item, f"{name}_{key}".lstrip("_"), spec and spec.get(key))
    elif isinstance(value, tuple | list):
        for index, item in enumerate(value):
            key = getattr(value, "_fields", range(len(value)))[index]
            yield from ports_in(item, f"{name}_{key}".lstrip("_"), spec and spec[index])
    elif dataclasses.is_dataclass(type(value)):
        fields = {x.name: getattr(value, x.name) for x in dataclasses.fields(value)}
        yield from ports_in(fields, name, spec)


def input_ports(
    forward: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], shapes: Any
) -> list[Port]:
    """By default they are named after the parameters of `forward`."""
    parameters = inspect.signature(forward).parameters.values()
    names = [x.name for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]
    names += ["input" if len(args) == 1 else f"input_{i}" for i in range(len(names), len(args))]
    given = dict(zip(names, args, strict=False)) | kwargs
    if shapes and not isinstance(shapes, Mapping):
        if len(shapes) != len(given):
            raise ValueError(
                f"onnx.export: dynamic_shapes has {len(shapes)} entries for {len(given)} arguments"
            )
        shapes = dict(zip(given, shapes, strict=True))
    for name in set(shapes or ()) - given.keys():
        raise ValueError(f"onnx.export: dynamic_shapes has '{name}', which is none of {[*given]}")
    return [x for name in given for x in ports_in(given[name], name, shapes and shapes.get(name))]


def output_ports(result: Any) -> list[Port]:
    ports = list(ports_in(result, ""))
    for port in ports:
        if not port.name or port.name[0].isdigit():
            port.name = f"output_{port.name}".rstrip("_")
    if not ports:
        raise ValueError(f"onnx.export: the model returns no tensor, but a {type(result).__name__}")
    return ports


def rename(ports: list[Port], names: Sequence[str] | None, what: str) -> None:
    """Names go by position, unless they are the ports' own in another order."""
    names = [names] if isinstance(names, str) else list(names or ())
    if len(names) > len(ports):
        raise ValueError(f"onnx.export: there are {len(names)} {what}, for {len(ports)} tensors")
    if set(names) != {x.name for x in ports}:
        for port, name in zip(ports, names, strict=False):
            port.name = name


def apply_dynamic_axes(ports: list[Port], dynamic_axes: Mapping[str, Any]) -> None:
    for port in ports:
        if (axes := dynamic_axes.get(port.name)) is not None:
            port.spec = axes if isinstance(axes, Mapping) else dict.fromkeys(axes, Dim.AUTO)

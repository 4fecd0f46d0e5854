"""The meta device: tensors that have a shape and a dtype, but neither values nor memory.

To C++ they are tensors of the CPU. Their class sends each op on them here, where it runs dry.
"""

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

from mezzo import _C, Tensor, nn
from mezzo._creation import index_from
from mezzo.nn.parameter import is_lazy

_CPU = _C.device("cpu")
_NO_VALUES = "a tensor on the meta device has no values; use to_empty(), or load with assign=True"


class Overrider:
    """C++ hands every call that is given one of these back to Python."""

    __slots__ = ()


class MetaDevice(Overrider):
    type, index = "meta", None

    def __str__(self) -> str:
        return "meta"

    def __repr__(self) -> str:
        return "device(type='meta')"

    def __reduce__(self) -> str:
        return "META"


META = MetaDevice()


def names_meta(place: Any) -> bool:
    return place is META or (isinstance(place, str) and place == "meta")


class OnMeta(Overrider):
    """The first base of a meta tensor's class. The second is the class that it would have had."""

    __slots__ = ()
    device, is_meta, is_cpu = META, True, False
    _real_class: Any

    def data_ptr(self) -> int:
        return 0

    def __repr__(self: Any) -> str:
        heading = "Parameter containing:\n" if isinstance(self, nn.Parameter) else ""
        return f"{heading}tensor(..., device='meta', size={tuple(self.shape)}, dtype={self.dtype})"

    def __deepcopy__(self: Any, memo: dict[int, Any]) -> Any:
        twin = self.detach().clone()
        twin = type(self)(twin) if isinstance(self, nn.Parameter) else twin
        memo[id(self)] = twin.requires_grad_(self.requires_grad)
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin


@functools.cache
def _on_meta(kind: Any) -> Any:
    members = {"__module__": __name__, "__slots__": (), "_real_class": kind}
    return type(kind)(kind.__name__, (OnMeta, kind), members)


def _place(x: Any, is_meta: bool) -> Any:
    kind: Any = getattr(x, "_real_class", type(x))
    if isinstance(x, OnMeta) != is_meta:
        x.__class__ = _on_meta(kind) if is_meta else kind
    return x


def _items(values: Any) -> Iterator[Any]:
    for x in values:
        yield from x if isinstance(x, tuple | list) else [x]


def is_involved(args: Any, kwargs: dict[str, Any]) -> bool:
    return any(isinstance(x, OnMeta) or names_meta(x) for x in _items((*args, *kwargs.values())))


def run(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """A call of C++ that is given the meta device, or a tensor on it. Overrides are off."""
    name, given = function.__name__, [*_items((*args, *kwargs.values()))]
    tensors = [x for x in given if isinstance(x, Tensor)]
    if name in ("to", "type_as", "cpu", "cuda") or kwargs.get("device") is not None:
        places = [x for x in given[1:] if isinstance(x, str | _C.device | MetaDevice | Tensor)]
        target = kwargs.get("device") or (places[0] if places else None)
        target = name if name in ("cpu", "cuda") else getattr(target, "device", target)
        if target is not None and not names_meta(target):
            if name.endswith("_like"):
                return function(*args, **kwargs)
            raise NotImplementedError(f"{name}: {_NO_VALUES}")
    writes = name == "__setitem__" or name.startswith("__i") or name.rstrip("_") + "_" == name
    if writes and not isinstance(args[0], OnMeta):
        raise NotImplementedError(f"{name}: {_NO_VALUES}")

    args = [_CPU if names_meta(x) else x for x in args]
    kwargs = {key: _CPU if names_meta(x) else x for key, x in kwargs.items()}
    if name in ("__getitem__", "__setitem__"):  # Lists become tensors, which takes the host.
        key = args[1] if isinstance(args[1], tuple) else (args[1],)
        args[1] = tuple(index_from(x) if isinstance(x, list) else x for x in key)
    work = functools.partial(function, *args, **kwargs)
    result = work() if name == "copy_array" else _C.run_dry(work)
    if isinstance(result, Tensor) and any(result is x for x in tensors):
        if isinstance(result, OnMeta):
            return result
        result = _C.run_dry(result.clone)
    for x in _items([result]):
        if isinstance(x, Tensor) and not any(x is y for y in tensors):
            _place(x, is_meta=True)
    return result


_parameter: Any = nn.Parameter
_tensor: Any = Tensor
_new_parameter, _data = _parameter.__new__, vars(Tensor)["data"]


def _new_parameter_beside(cls: type, data: Tensor | None = None, requires_grad: bool = True) -> Any:
    return _place(_new_parameter(cls, data, requires_grad), isinstance(data, OnMeta))


@functools.wraps(_data.fset, assigned=())
def _set_data(self: Tensor, data: Tensor) -> None:
    """`Module.to` and `to_empty` move a parameter so."""
    _data.fset(self, data)
    if not is_lazy(self):
        _place(self, isinstance(data, OnMeta))


_parameter.__new__ = staticmethod(_new_parameter_beside)
_tensor.data = _data.setter(_set_data)

"""The default device, which Mezzo's core does not have, and `torch.device`."""

import functools
import inspect
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mezzo
from mezzo import _C, Tensor, nn
from mezzo.compat.lacking import LackingDType
from mezzo.compat.meta import META, MetaDevice
from mezzo.compat.surface import member_of, provide

_CPU = _C.device("cpu")


@dataclass(frozen=True)
class _OtherDevice:
    """Programs name these to compare their own device with. No tensor can be on one."""

    type: str
    index: int | None

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        """An op that is given one quotes this in its error."""
        return f"<device '{self}', which Mezzo does not support>"


def _parse(type: Any, index: int | None = None) -> Any:
    kind, _, number = str(type).partition(":")
    if kind in ("hpu", "mps", "mtia", "xla", "xpu"):
        return _OtherDevice(kind, int(number) if number else index)
    return META if kind == "meta" else _C.device(type, index)


class _DeviceType(type):
    def __call__(cls, type: Any, index: int | None = None) -> Any:
        return _parse(type, index)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _C.device | MetaDevice | _OtherDevice)


@member_of("torch")
class device(metaclass=_DeviceType):
    """Mezzo's devices, and "meta". As a context manager, one is the default for new tensors."""


class _Thread(threading.local):
    def __init__(self) -> None:
        # What `set_default_device` chose, and then the open regions.
        self.devices: list[Any] = [None]


_thread = _Thread()


def _enter(self: Any) -> Any:
    _teach_layers()
    _thread.devices.append(self)
    return self


def _exit(self: Any, *error: object) -> None:
    _thread.devices.pop()


_kind: Any
for _kind in (_C.device, MetaDevice):
    _kind.__enter__, _kind.__exit__ = _enter, _exit


@member_of("torch")
def get_default_device() -> Any:
    return _thread.devices[0] or _CPU


@member_of("torch")
def set_default_device(place: Any, /) -> None:
    _teach_layers()
    _thread.devices[0] = None if place is None else _parse(place)


@member_of("torch")
def set_default_tensor_type(t: Any) -> None:
    *modules, name = (t if isinstance(t, str) else t.__name__).split(".")
    mezzo.set_default_dtype(getattr(mezzo, name).dtype)
    set_default_device("cuda" if "cuda" in modules else None)


def _with_defaults(name: str, has_source: bool) -> Callable[..., Tensor]:
    """A factory that `has_source` takes its device and dtype from a tensor that it is given."""
    make = getattr(mezzo, name)

    @functools.wraps(make)
    def factory(*args: Any, layout: Any = None, pin_memory: bool = False, **options: Any) -> Tensor:
        if layout not in (None, strided):
            raise NotImplementedError(f"{name}: Mezzo does not support the layout {layout}")
        if isinstance(dtype := options.get("dtype"), LackingDType):
            raise NotImplementedError(f"{name}: Mezzo does not support {dtype}")
        if "size" in options and name in ("empty", "ones", "rand", "randn", "zeros"):
            args = (options.pop("size"),)
        inherits = has_source and bool(args) and isinstance(args[0], Tensor)
        place = options.get("device")
        if place is None and not inherits and (name != "as_tensor" or len(args) < 3):
            place = _thread.devices[-1]
        if place is not None:
            options["device"] = place
        made: Tensor = make(*args, **options)
        return made.pin_memory() if pin_memory else made

    return factory


@member_of("torch")
class layout:
    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"torch.{self._name}"


strided = layout("strided")
provide("torch", strided=strided, legacy_contiguous_format=mezzo.contiguous_format)
for _names in ("jagged", "sparse_coo", "sparse_csc", "sparse_csr"):
    provide("torch", **{_names: layout(_names)})

_FROM_NOTHING = "arange empty eye full linspace logspace ones rand randint randn randperm zeros"
_FROM_DATA = "as_tensor empty_like full_like ones_like rand_like randn_like tensor zeros_like"
for _names in (_FROM_NOTHING, _FROM_DATA):
    provide("torch", **{x: _with_defaults(x, _names is _FROM_DATA) for x in _names.split()})


@functools.cache
def _teach_layers() -> None:
    """Only once a program asks for other defaults do the layers' constructors look for them."""
    kinds = {base for x in vars(nn).values() if isinstance(x, type) for base in x.__mro__}
    for kind in kinds:
        if issubclass(kind, nn.Module) and inspect.isfunction(init := vars(kind).get("__init__")):
            signature = inspect.signature(init)
            if {"device", "dtype"} <= signature.parameters.keys():
                kind.__init__ = _constructor_with_defaults(init, signature)  # type: ignore[method-assign]


def _constructor_with_defaults(init: Callable[..., None], signature: inspect.Signature) -> Any:
    @functools.wraps(init)
    def construct(*args: Any, **kwargs: Any) -> None:
        call = signature.bind(*args, **kwargs)
        given = call.arguments
        if given.get("device") is None:
            given["device"] = _thread.devices[-1]
        init(*call.args, **call.kwargs)

    return construct

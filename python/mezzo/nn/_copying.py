"""Copying and pickling modules.

The C++ part of a module is constructed again from its options. Its members and Python attributes
are then put in, so that `copy` and `pickle` keep ties and cycles as for any object.
"""

import typing

from mezzo import _C
from mezzo._C.nn import Module
from mezzo._support import method_of
from mezzo.nn._hooks import update_delegate

method = method_of(Module)
# The name and kind of each member, and whether it belongs in the state dictionary.
Slots = list[tuple[str, str, bool]]


def _slots_of(module: Module) -> Slots:
    kinds = ("parameter", "buffer", "module")
    return [(name, k, module._is_persistent(name)) for k in kinds for name in module._names(k)]


def _rebuild(cls: type[Module], options: dict[str, typing.Any], slots: Slots) -> Module:
    module = cls.__new__(cls)
    native: typing.Any = next(c for c in cls.__mro__ if c.__module__.startswith("mezzo._C"))
    generator = _C.default_generator("cpu")
    state = generator.initial_seed(), generator._draws
    try:
        native.__init__(module, **options)
    finally:
        if generator._draws != state[1]:
            generator._set_state(*state)
    for name, kind, persistent in slots:
        if kind != "module":
            module._set_tensor(name, None, kind == "parameter", persistent)
        elif not module._is_called_by_cpp(name):
            module._set_child(name, None)
    return module


@method
def __reduce_ex__(self: Module, protocol: typing.SupportsIndex) -> tuple[typing.Any, ...]:
    slots = _slots_of(self)
    for name, _, _ in slots:
        getattr(self, name)  # Brings it into `__dict__`, where a subclass's __getstate__ looks.
    return _rebuild, (type(self), self._options(), slots), self.__getstate__()


@method
def __getstate__(self: Module) -> dict[str, typing.Any]:
    return {**vars(self), "training": self.training}


@method
def __setstate__(self: Module, state: dict[str, typing.Any]) -> None:
    for name, value in state.items():
        if name == "training" or self._kind_of(name):
            Module.__setattr__(self, name, value)
        else:
            vars(self)[name] = value
    if self._hooks or "forward" in state:
        update_delegate(self)

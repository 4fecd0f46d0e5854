"""Parameters and buffers that are worked out from others whenever they are read."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from mezzo._C import Tensor
from mezzo._grad_mode import no_grad
from mezzo.nn.modules.container import ModuleDict, ModuleList
from mezzo.nn.modules.module import Module
from mezzo.nn.parameter import Parameter

__all__ = [
    "ParametrizationList",
    "cached",
    "is_parametrized",
    "register_parametrization",
    "remove_parametrizations",
    "type_before_parametrizations",
]

AnyModule = TypeVar("AnyModule", bound=Module)

# One dictionary, listed once for each open `cached`.
_caches: list[dict[Module, Tensor]] = []


@contextmanager
def cached() -> Iterator[None]:
    """Works out each parametrized tensor only once inside the block."""
    _caches.append(_caches[0] if _caches else {})
    try:
        yield
    finally:
        _caches.pop()


def _register(module: Module, name: str, x: Tensor) -> None:
    (module.register_parameter if isinstance(x, Parameter) else module.register_buffer)(name, x)


def _check_like(result: Any, model: Tensor) -> None:
    if not isinstance(result, Tensor) or (result.shape, result.dtype) != (model.shape, model.dtype):
        raise ValueError(
            f"a parametrization must return a {model.dtype} tensor of shape {list(model.shape)}, "
            "unless it is registered with unsafe=True"
        )


def _point_at(original: Tensor, value: Tensor) -> None:
    """The tensor keeps its identity, so an optimizer that has it stays valid."""
    if value.dtype != original.dtype:
        raise ValueError(f"right_inverse must return {original.dtype}, not {value.dtype}")
    if value is not original:
        original.data = value.detach()


class ParametrizationList(ModuleList):
    """The functions behind one tensor, with their input: `original`, or `original0` and so on."""

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        super().__init__(modules)
        self.unsafe = unsafe
        before = original.detach()
        value: Any = original
        with no_grad():
            for module in reversed(self):
                with suppress(NotImplementedError):
                    value = getattr(module, "right_inverse", lambda x: x)(value)
        self.is_tensor = isinstance(value, Tensor)
        self.ntensors = 1 if self.is_tensor else len(value)
        if self.is_tensor:
            _point_at(original, value)
            _register(self, "original", original)
        for i, part in enumerate(() if self.is_tensor else value):
            own = Parameter(part) if isinstance(original, Parameter) else part
            _register(self, f"original{i}", own.requires_grad_(original.requires_grad))
        if not unsafe:
            _check_like(self(), before)

    def _originals(self) -> list[Tensor]:
        if self.is_tensor:
            return [self.original]
        return [getattr(self, f"original{i}") for i in range(self.ntensors)]

    def right_inverse(self, value: Any) -> None:
        """Sets the inputs so that the result is `value`."""
        with no_grad():
            for module in reversed(self):
                if not hasattr(module, "right_inverse"):
                    raise RuntimeError(f"{type(module).__name__} has no right_inverse to assign by")
                value = module.right_inverse(value)
        parts = [value] if self.is_tensor else value
        for original, part in zip(self._originals(), parts, strict=True):
            _point_at(original, part)

    def forward(self) -> Any:
        first, *others = self
        x = first(*self._originals())
        for module in others:
            x = module(x)
        return x


def _property_for(name: str) -> property:
    def get(module: Module) -> Any:
        functions = module.parametrizations[name]
        if not _caches:
            return functions()
        if functions not in _caches[0]:
            _caches[0][functions] = functions()
        return _caches[0][functions]

    return property(get, lambda module, value: module.parametrizations[name].right_inverse(value))


def _class_for(base: type, names: Iterable[str]) -> Any:
    """A subclass with a property for each parametrized tensor."""
    namespace: dict[str, Any] = {name: _property_for(name) for name in names}
    namespace["__reduce_ex__"] = _reduce
    return type(f"Parametrized{base.__name__}", (base,), namespace)


def _reduce(module: Module, protocol: int) -> tuple[Any, ...]:
    """Such a class has no name to be imported by, so a copy makes it again."""
    base = type_before_parametrizations(module)
    return _blank, (base, list(module.parametrizations)), module.__getstate__()


def _blank(base: Any, names: list[str]) -> Any:
    return base.__new__(_class_for(base, names))


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether that tensor is, or without a name any."""
    own = getattr(module, "parametrizations", None)
    if not isinstance(own, ModuleDict):
        return False
    return len(own) > 0 if tensor_name is None else tensor_name in own


def type_before_parametrizations(module: Module) -> type:
    return type(module).__bases__[0] if is_parametrized(module) else type(module)


def register_parametrization(
    module: AnyModule, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> AnyModule:
    """Makes reading a parameter or buffer return `parametrization` of it, after any earlier ones.

    If that has a `right_inverse`, it gives the starting value, and allows assignments.
    """
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            before = getattr(module, tensor_name)
            _check_like(parametrization(before), before)
        module.parametrizations[tensor_name].append(parametrization).unsafe |= unsafe
        return module
    if module._parameters.get(tensor_name, module._buffers.get(tensor_name)) is None:
        raise ValueError(f"{type(module).__name__} has no parameter or buffer '{tensor_name}'")
    functions = ParametrizationList([parametrization], getattr(module, tensor_name), unsafe)
    base = type_before_parametrizations(module)
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = functions
    module.__class__ = _class_for(base, module.parametrizations)
    return module


def remove_parametrizations(
    module: AnyModule, tensor_name: str, leave_parametrized: bool = True
) -> AnyModule:
    """Makes it an ordinary tensor again, with the functions' result or else with their input."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"'{tensor_name}' of {type(module).__name__} is not parametrized")
    functions = module.parametrizations[tensor_name]
    if not functions.is_tensor and not leave_parametrized:
        raise ValueError(f"'{tensor_name}' has several inputs, so only its result can be left")
    own = functions._originals()[0]
    if leave_parametrized:
        with no_grad():
            value = getattr(module, tensor_name)
        if not functions.is_tensor:
            own = Parameter(value, own.requires_grad) if isinstance(own, Parameter) else value
        own.data = value
    base = type_before_parametrizations(module)
    del module.parametrizations[tensor_name]
    if len(module.parametrizations) > 0:
        module.__class__ = _class_for(base, module.parametrizations)
    else:
        del module.parametrizations
        module.__class__ = base
    _register(module, tensor_name, own)
    return module

"""The names that `torch` and `apex` have beyond Mezzo's own, module by module."""

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

Named = TypeVar("Named", bound=Callable[..., Any])

#: The release of PyTorch whose API Mezzo follows.
TORCH_VERSION = "2.11.0"
#: A value that is a `property` becomes a property of its module.
NAMES: dict[str, dict[str, Any]] = {}


def provide(module: str, /, **names: Any) -> None:
    NAMES.setdefault(module, {}).update(names)
    if parent := module.rpartition(".")[0]:
        provide(parent)


def member_of(*modules: str) -> Callable[[Named], Named]:
    """Provides the decorated function or class under its own name."""

    def add(value: Named) -> Named:
        for module in modules:
            provide(module, **{value.__name__: value})
        return value

    return add


def provide_from(module: str, source: object, names: str) -> None:
    provide(module, **{name: getattr(source, name) for name in names.split()})


def refuse(module: str, feature: str, names: str) -> None:
    """Provides names that can be imported, derived from and tested for, but raise when called."""
    for name in names.split():
        provide(module, **{name: _refusal(module, name, feature)})


def _refusal(module: str, name: str, feature: str) -> type:
    def __new__(cls: type, /, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"{module}.{name}: Mezzo does not support {feature}")

    return type(name, (), {"__new__": __new__, "__module__": module})


def answer(value: Any) -> Callable[..., Any]:
    """A query whose answer never changes, or with None a hint that has no effect."""
    return lambda *args, **kwargs: value

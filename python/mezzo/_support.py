"""Small things that the extension module and the rest of the package both use."""

import math
import sys
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


class Size(tuple[int, ...]):
    """The shape of a tensor."""

    __slots__ = ()

    def numel(self) -> int:
        return math.prod(self)

    def __getitem__(self, key: Any) -> Any:
        entry = super().__getitem__(key)
        return Size(entry) if isinstance(key, slice) else entry

    def __add__(self, other: tuple[Any, ...]) -> "Size":
        # An array adds itself to the sizes instead.
        return Size((*self, *other)) if isinstance(other, tuple | list) else NotImplemented

    def __repr__(self) -> str:
        return f"mezzo.Size({list(self)})"


def warn(message: str) -> None:
    """Warns at the line of the user's code that called into Mezzo."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "mezzo":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def method_of(cls: type) -> Callable[[Function], Function]:
    """Adds the decorated function to a class that C++ defines."""

    def attach(function: Function) -> Function:
        function.__module__ = cls.__module__
        function.__qualname__ = f"{cls.__qualname__}.{function.__name__}"
        setattr(cls, function.__name__, function)
        return function

    return attach


def named(name: str) -> Callable[[Function], Function]:
    """For a method whose name means something else at the top level of its file."""

    def rename(function: Function) -> Function:
        function.__name__ = name
        return function

    return rename

"""For a method whose name means something else at the top level of its file."""

from collections.abc import Callable

from mezzo._support import Function


def named(name: str) -> Callable[[Function], Function]:
    def rename(function: Function) -> Function:
        function.__name__ = name
        return function

    return rename

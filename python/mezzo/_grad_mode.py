"""Turning the tape on and off."""

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any

from mezzo import _C

__all__ = ["enable_grad", "inference_mode", "no_grad", "set_grad_enabled"]


class _GradMode:
    """A context manager, which may be nested, and a decorator, which threads may share."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._outer: list[bool] = []

    def __enter__(self) -> None:
        self._outer.append(_C.functions.is_grad_enabled())
        _C.set_grad_enabled(self._enabled)

    def __exit__(self, *error: object) -> None:
        _C.set_grad_enabled(self._outer.pop())

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            with _GradMode(self._enabled):
                return function(*args, **kwargs)

        @functools.wraps(function)
        def generating(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            """The mode holds while the generator runs, but not while its caller does."""
            inner = function(*args, **kwargs)
            resume, value = inner.send, None
            while True:
                try:
                    with _GradMode(self._enabled):
                        item = resume(value)
                except StopIteration as end:
                    return end.value
                try:
                    resume, value = inner.send, (yield item)
                except BaseException as error:
                    resume, value = inner.throw, error

        return generating if inspect.isgeneratorfunction(function) else wrapped


class _BareDecorator(_GradMode):
    """A mode that also decorates without parentheses."""

    def __new__(cls, mode: Any = True) -> Any:
        return cls()(mode) if callable(mode) else super().__new__(cls)


class no_grad(_BareDecorator):
    """Records nothing for a backward pass."""

    def __init__(self) -> None:
        super().__init__(False)


class enable_grad(_BareDecorator):
    """Records again inside `no_grad`."""

    def __init__(self) -> None:
        super().__init__(True)


class inference_mode(_BareDecorator):
    """The same as `no_grad`, which already costs nothing; with `mode` off, as `enable_grad`."""

    def __init__(self, mode: bool = True) -> None:
        super().__init__(not mode)


class set_grad_enabled(_GradMode):
    """Takes effect at once; as a context manager, also puts the mode back."""

    def __init__(self, mode: bool) -> None:
        super().__init__(mode)
        super().__enter__()

    def __enter__(self) -> None:
        _C.set_grad_enabled(self._enabled)

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        self.__exit__()
        return super().__call__(function)

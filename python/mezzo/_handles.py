"""Hooks that live in dictionaries, under numbers that no other hook has."""

import itertools
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Self

Hook = Callable[..., Any]
Hooks = OrderedDict[int, Any]


class RemovableHandle:
    """Takes a hook away again, also at the end of a `with` block."""

    _numbers = itertools.count()

    def __init__(self, hooks_dict: Hooks, *, extra_dict: Hooks | list[Hooks] | None = None) -> None:
        self.id = next(self._numbers)
        # Unpickled objects bring numbers of another process.
        while self.id in hooks_dict:
            self.id = next(self._numbers)
        extras = [extra_dict] if isinstance(extra_dict, dict) else extra_dict or []
        self._references = [weakref.ref(hooks) for hooks in (hooks_dict, *extras)]

    def _dictionaries(self) -> list[Hooks]:
        return [hooks for reference in self._references if (hooks := reference()) is not None]

    def remove(self) -> None:
        for hooks in self._dictionaries():
            hooks.pop(self.id, None)

    def __getstate__(self) -> tuple[int, list[Hooks]]:
        return self.id, self._dictionaries()

    def __setstate__(self, state: tuple[int, list[Hooks]]) -> None:
        self.id, self._references = state[0], [weakref.ref(hooks) for hooks in state[1]]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()


def add_hook(hooks: Hooks, hook: Any, prepend: bool = False, *marks: Hooks) -> RemovableHandle:
    """Also notes the hook's number in each of `marks`."""
    handle = RemovableHandle(hooks, extra_dict=list(marks))
    hooks[handle.id] = hook
    if prepend:
        hooks.move_to_end(handle.id, last=False)
    for mark in marks:
        mark[handle.id] = True
    return handle

"""Which Python code one call of a step runs, and which names that code can read."""

import builtins
import contextlib
import dis
import functools
import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, NamedTuple, Self

from mezzo.nn._hooks import naming_all_calls

# Their functions are known to read only the attributes that they name.
_TRUSTED = (
    "mezzo", "abc", "collections", "_collections_abc", "contextlib", "dataclasses", "enum",
    "functools", "typing", "weakref", "_weakrefset",
)  # fmt: skip
# These are programs in their own right, which only happen to come with Mezzo.
_UNTRUSTED = ("mezzo.bench", "mezzo.cli", "mezzo.compat", "mezzo.datasets", "mezzo.utils.data")
#: They take the name of an attribute as a value, so they are made to report it.
LOOKUPS = ("getattr", "hasattr", "setattr", "delattr")

_one_at_a_time = threading.Lock()


def is_trusted(namespace: dict[str, Any]) -> bool:
    name = str(namespace.get("__name__"))
    return name.partition(".")[0] in _TRUSTED and not name.startswith(_UNTRUSTED)


class Names(NamedTuple):
    attributes: frozenset[str]
    globals: frozenset[str]
    imports: bool


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    attributes: set[str] = set()
    found: set[str] = set()
    imports = False
    for instruction in dis.get_instructions(code):
        imports |= instruction.opname == "IMPORT_NAME"
        if instruction.opcode in dis.hasname:
            is_global = "GLOBAL" in instruction.opname or instruction.opname.endswith("_NAME")
            (found if is_global else attributes).add(instruction.argval)
        # A class pattern reads attributes that it has only as constants.
        elif instruction.opname == "MATCH_CLASS":
            attributes.add("__match_args__")
    return Names(frozenset(attributes), frozenset(found), imports)


class Observation:
    """Watches this thread while it is entered."""

    def __init__(self) -> None:
        #: Each piece of code that ran, with its globals, by their ids.
        self.ran: dict[tuple[int, int], tuple[CodeType, dict[str, Any]]] = {}
        #: The names that were passed to one of `LOOKUPS`, each with whether the user's code did so.
        self.looked_up: set[tuple[str, bool]] = set()
        self.is_complete = False
        self._undo = contextlib.ExitStack()

    def include(self, other: "Observation") -> None:
        self.ran |= other.ran
        self.looked_up |= other.looked_up

    def __enter__(self) -> Self:
        # A profile of a skipped step still needs the modules' paths.
        self._undo.enter_context(naming_all_calls())
        if sys.getprofile() is not None or not _one_at_a_time.acquire(blocking=False):
            return self
        self._undo.callback(_one_at_a_time.release)
        for name in LOOKUPS:
            self._undo.callback(setattr, builtins, name, vars(builtins)[name])
            vars(builtins)[name] = self._reporting(vars(builtins)[name])
        sys.setprofile(self._note)
        return self

    def __exit__(self, *exception: object) -> None:
        if sys.getprofile() == self._note:
            sys.setprofile(None)
            self.is_complete = True
        self._undo.close()
        self.ran = {key: entry for key, entry in self.ran.items() if entry[1] is not globals()}

    def _note(self, frame: FrameType, event: str, _: Any) -> None:
        if event == "call":
            self.ran[id(frame.f_code), id(frame.f_globals)] = frame.f_code, frame.f_globals

    def _reporting(self, lookup: Callable[..., Any]) -> Callable[..., Any]:
        def reporting(owner: Any, name: str, /, *rest: Any) -> Any:
            if sys.getprofile() == self._note:
                self.looked_up.add((name, not is_trusted(sys._getframe(1).f_globals)))
            return lookup(owner, name, *rest)

        return reporting

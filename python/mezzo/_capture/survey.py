"""Everything that a step's Python code can read, and guards that tell when any of it changes.

Code reaches an object only through a global, a cell, an argument, an item, or an attribute that it
names. So a walk along those from the step finds all that it can touch. If each object on the way is
of a known kind, and a call leaves them all as they were, the code is a function of them alone.
"""

import builtins
import collections
import dataclasses
import types
import weakref
from collections.abc import Iterable
from typing import Any

from mezzo import _C
from mezzo._C import Tensor
from mezzo._capture import known
from mezzo._capture.observation import LOOKUPS, Observation, is_trusted, names_in
from mezzo._structure import COMPARED_BY_VALUE
from mezzo.nn._hooks import namers
from mezzo.optim.optimizer import FusedOptimizer

# Beyond this, checking the guards would take longer than tracing.
_MOST_OBJECTS = 200_000


class Doubt(Exception):
    """The step's code has to run. The message completes "because it ..."."""


def _nested_in(code: types.CodeType) -> Iterable[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested_in(constant)


class Survey:
    """Raises Doubt if the step can reach anything that guards cannot follow.

    Instances of `wrapper` stand for their `__wrapped__`.
    """

    def __init__(self, observed: Observation, roots: list[Any], wrapper: type) -> None:
        if not observed.is_complete:
            raise Doubt("runs under a profiler, or beside another step that is being watched")
        self.observed, self._wrapper = observed, wrapper
        # The guards only point at objects, so that the garbage collector sees who holds them.
        self._held: list[Any] = []
        self.guards = _C.Guards(self._held)
        self._seen: dict[tuple[int, bool], Any] = {}
        self._waiting = [(root, "the step", True) for root in roots]
        self._ran = {id(code) for code, _ in observed.ran.values()}
        self._kinds: dict[type, known.Kind] = {}
        self._reached: set[int] = set()
        self._names = {name for name, _ in observed.looked_up}
        self._users_names = {name for name, is_users in observed.looked_up if is_users}

        users_code = [
            code for code, namespace in observed.ran.values() if self._add_code(code, namespace)
        ]
        if hidden := self._users_names & known.BACK_DOORS | self._names & known.HIDDEN_STATE:
            raise Doubt(f"uses `{min(hidden)}`")
        while self._waiting:
            self._visit(*self._waiting.pop())
        for code in users_code:
            if id(code) not in self._reached:
                raise Doubt(f"runs `{code.co_qualname}`, which it has not named")

    def covers(self, observed: Observation) -> bool:
        return (
            observed.is_complete
            and observed.ran.keys() <= self.observed.ran.keys()
            and observed.looked_up <= self.observed.looked_up
        )

    def check_result(self, value: Any) -> None:
        """A skipped call can only build its result anew, from tensors and constants."""
        if isinstance(value, Tensor) or type(value) in COMPARED_BY_VALUE:
            is_plain = type(value) is Tensor or not isinstance(value, Tensor)
            if is_plain and not getattr(value, "__dict__", None):
                return
        elif (id(value), True) not in self._seen or value == ():
            items: Iterable[Any] | None = None
            if isinstance(value, tuple | list | dict):
                items = [*value, *value.values()] if isinstance(value, dict) else value
            elif dataclasses.is_dataclass(type(value)):
                items = [getattr(value, field.name) for field in dataclasses.fields(value)]
            if items is not None and len(getattr(value, "__dict__", ())) in (0, len(list(items))):
                for item in items:
                    self.check_result(item)
                return
        raise Doubt(f"returns a {type(value).__name__} that a replay could not make again")

    def _add_code(self, code: types.CodeType, namespace: dict[str, Any]) -> bool:
        """Returns whether it is the user's."""
        names, is_users = names_in(code), not is_trusted(namespace)
        self._names |= names.attributes
        if is_users:
            self._users_names |= names.attributes
            if names.imports:
                raise Doubt(f"imports a module in `{code.co_qualname}`")
        self.guards.add_dict(namespace, names.globals)
        for name in names.globals:
            if name in namespace:
                self._follow(namespace[name], name, is_users)
            elif is_users and name not in LOOKUPS and name in vars(builtins):
                self._follow(vars(builtins)[name], name, True)
        return is_users

    def _follow(self, value: Any, name: str, is_strict: bool) -> None:
        if (
            not isinstance(value, known.CONSTANTS)
            or type(value).__module__ not in known.OF_CONSTANTS
        ):
            self._waiting.append((value, name, is_strict))

    def _visit(self, value: Any, name: str, is_strict: bool) -> None:
        """What only Mezzo's own code can reach is not `is_strict`, and may be of any kind."""
        if (id(value), is_strict) in self._seen or value is namers:
            return
        self._seen[id(value), is_strict] = value
        if len(self._seen) + len(self._waiting) > _MOST_OBJECTS:
            raise Doubt(f"can reach too many objects, among them `{name}`")
        try:
            is_followed = self._is_followed(value, name, is_strict)
        except Doubt:
            raise
        except Exception:  # A proxy, say, may answer any question with an error of its own.
            is_followed, is_strict = False, True
        if is_strict and not is_followed:
            raise Doubt(f"uses `{name}`, whose effects or state cannot be seen")

    def _is_followed(self, value: Any, name: str, is_strict: bool) -> bool:
        if isinstance(value, type):
            return self._visit_class(value, is_strict)
        if isinstance(value, types.ModuleType):
            self._visit_module(vars(value), is_strict)
            return True
        if isinstance(value, self._wrapper):
            self._follow(vars(value)["__wrapped__"], name, True)
        elif isinstance(value, types.FunctionType):
            self._visit_function(value, is_strict)
        elif isinstance(value, types.BuiltinFunctionType):
            if not known.is_pure_function(value):
                return False
            if isinstance(value.__self__, known.CONTAINERS):
                self._follow(value.__self__, name, is_strict)
        elif isinstance(value, weakref.ref):
            self._follow(value(), name, is_strict)
        elif parts := known.PARTS.get(type(value)):
            for part in parts:
                self._follow(getattr(value, part), name, is_strict)
        elif not known.is_inert(value):
            return self._visit_instance(value, name, is_strict)
        return True

    def _visit_function(self, function: types.FunctionType, is_strict: bool) -> None:
        code = function.__code__
        is_users = not is_trusted(function.__globals__)
        if is_users:
            self._visit_attributes(vars(function), is_strict)
        if id(code) not in self._ran:
            return
        self._reached.update(map(id, _nested_in(code)))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._visit_attribute(cell, "cell_contents", name, is_strict or is_users)
        if is_users:
            self.guards.add_attribute(function, "__code__", code.co_name)
            for defaults in ("__defaults__", "__kwdefaults__"):
                self._visit_attribute(function, defaults, code.co_name, True)

    def _visit_attribute(self, owner: Any, attribute: str, name: str, is_strict: bool) -> None:
        self._follow(self.guards.add_attribute(owner, attribute, name), name, is_strict)

    def _follow_named(self, namespace: Any, is_strict: bool) -> None:
        for name, value in namespace.items():
            is_hook = isinstance(name, str) and name.startswith("__") and known.is_method(value)
            if name in self._names or is_hook:
                self._follow(value, name, is_strict)

    def _follow_users_names(self, namespace: Any, is_strict: bool) -> None:
        """Even in Mezzo's own classes and modules, the user may have put anything."""
        for name in namespace.keys() & self._users_names:
            self._follow(namespace[name], name, is_strict)

    def _visit_attributes(self, namespace: dict[str, Any], is_strict: bool) -> None:
        self.guards.add_dict(namespace, self._names)
        self._follow_named(namespace, is_strict)

    def _visit_module(self, namespace: dict[str, Any], is_strict: bool) -> None:
        if is_trusted(namespace):
            self._visit_attributes(namespace, False)
            self._follow_users_names(namespace, is_strict)
        elif is_strict:
            self._visit_attributes(namespace, True)

    def _visit_class(self, kind: type, is_strict: bool) -> bool:
        if known.is_native(kind) and not known.is_mezzos(kind):
            return known.is_pure_class(kind)
        self.guards.add_class(kind)
        self._follow_named(vars(kind), is_strict and not known.is_trusted_class(kind))
        self._follow_users_names(known.members_of(kind), is_strict)
        for related in (*kind.__bases__, type(kind)):
            self._follow(related, kind.__name__, is_strict)
        return True

    def _visit_instance(self, value: Any, name: str, is_strict: bool) -> bool:
        kind = type(value)
        if kind not in self._kinds:
            self._kinds[kind] = known.describe(kind)
        is_visible, is_mezzos, slots = self._kinds[kind]
        if not is_visible:
            return False
        self._follow(kind, name, is_strict or is_mezzos)
        if isinstance(value, Tensor):
            self.guards.add_tensor(value, name)
            if is_strict and not value.is_leaf:
                raise Doubt(f"uses `{name}`, whose backward pass is to come")
        elif isinstance(value, known.CONTAINERS):
            self._visit_items(value, name, is_strict)
        for slot in slots & self._names:
            self._visit_attribute(value, slot, slot, is_strict)
        if (attributes := self.guards.add_instance(value, name)) is None:
            return True
        if not is_mezzos:
            self._visit_attributes(attributes, is_strict)
            return True
        # C++ reads these objects' attributes too, by names that no bytecode shows.
        self.guards.add_dict(attributes, None)
        for key, member in attributes.items():
            if key == "param_groups" and self._follows_its_options(value):
                self._visit_groups(member)
            else:
                self._follow(member, key, key in self._names)
        return True

    def _visit_items(self, container: Any, name: str, is_strict: bool) -> None:
        if len(container) > _MOST_OBJECTS:
            raise Doubt(f"can reach too many objects in `{name}`")
        items = [*(dict.keys(container) if isinstance(container, dict) else container)]
        is_ordered = isinstance(container, collections.OrderedDict) and len(items) > 1
        if isinstance(container, dict):
            self.guards.add_dict(container, None, name)
            items += dict.values(container)
        if isinstance(container, collections.defaultdict):
            self._visit_attribute(container, "default_factory", name, is_strict)
        if is_ordered or not isinstance(container, dict | tuple | frozenset):
            self.guards.add_items(container, name)
        for item in items:
            self._follow(item, name, is_strict)

    def _follows_its_options(self, optimizer: Any) -> bool:
        """A fused step reads its rates before each replay, so a schedule may change them."""
        return (
            isinstance(optimizer, FusedOptimizer)
            and type(optimizer).step is FusedOptimizer.step
            and "param_groups" not in self._users_names
        )

    def _visit_groups(self, groups: list[dict[str, Any]]) -> None:
        self.guards.add_items(groups, "param_groups")
        for group in groups:
            self.guards.add_dict(group, {"params"}, "param_groups")
            self._follow(group["params"], "params", True)

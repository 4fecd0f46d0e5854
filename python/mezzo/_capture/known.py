"""The kinds of Python object that are known to have no hidden state or effects."""

import collections
import functools
import threading
import types
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mezzo._C import Tensor
from mezzo._capture.observation import is_trusted

CONSTANTS = (types.NoneType, types.EllipsisType, int, float, complex, str, bytes, range, np.number)
#: Of the classes above, and not of a subclass that might have attributes.
OF_CONSTANTS = ("builtins", "numpy")
CONTAINERS = (tuple, list, dict, set, frozenset, collections.deque)

#: Objects that are nothing but these attributes, which cannot be assigned to.
PARTS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    type(vars(Tensor)["size"]): ("__func__",),  # A method that C++ defines.
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset", "fdel"),
    functools.partial: ("func", "args", "keywords"),
    slice: ("start", "stop", "step"),
}

#: Attributes through which the user's code could read what it has not named.
BACK_DOORS = frozenset(
    [
        "__dict__",
        "__getattribute__",
        "__getattr__",
        "__globals__",
        "__closure__",
        "__subclasses__",
        "__match_args__",
        "__reduce__",
        "__reduce_ex__",
        "__getstate__",
        "__traceback__",
        "gi_frame",
        "format",
        "format_map",
    ]
)
#: Attributes of Mezzo's that differ from call to call, whatever the guards say.
HIDDEN_STATE = frozenset({"_version", "data_ptr", "memory_stats"})

_PURE_BUILTINS = frozenset(
    [
        "abs",
        "all",
        "any",
        "callable",
        "chr",
        "divmod",
        "isinstance",
        "issubclass",
        "iter",
        "len",
        "max",
        "min",
        "next",
        "ord",
        "pow",
        "round",
        "sorted",
        "sum",
    ]
)
_PURE_MODULES = ("math", "cmath", "_operator", "_functools", "_abc", "_bisect")
_MODULES_OF_PURE_CLASSES = ("builtins", "collections", "itertools", "types", "typing", "functools")
_VISIBLE_BASES = (
    *CONTAINERS,
    *CONSTANTS,
    object,
    collections.OrderedDict,
    collections.defaultdict,
    types.SimpleNamespace,
    threading.local,
)
_NATIVE_METHODS = (
    types.BuiltinFunctionType,
    types.WrapperDescriptorType,
    types.MethodDescriptorType,
    types.ClassMethodDescriptorType,
)
_DESCRIPTORS = (*_NATIVE_METHODS[1:], types.MemberDescriptorType, types.GetSetDescriptorType)
_IMMUTABLE_TYPE = 1 << 8


def is_method(value: Any) -> bool:
    return callable(value) or isinstance(value, classmethod | property)


def members_of(kind: type) -> Mapping[str, Any]:
    """But for the properties of Mezzo's C++, whose functions do not say whose they are."""
    return {
        name: value
        for name, value in vars(kind).items()
        if not (
            is_mezzos(kind) and isinstance(getattr(value, "fget", None), types.BuiltinFunctionType)
        )
    }


def is_mezzos(kind: Any) -> bool:
    return str(kind.__module__).startswith(("mezzo._C", "pybind11_builtins"))


def is_trusted_class(kind: type) -> bool:
    return is_mezzos(kind) or is_trusted({"__name__": kind.__module__})


def is_native(kind: type) -> bool:
    """Whether it is written in C."""
    return bool(kind.__flags__ & _IMMUTABLE_TYPE) or any(
        getattr(value, "__objclass__", getattr(value, "__self__", None)) is kind
        for value in vars(kind).values()
        if isinstance(value, _NATIVE_METHODS)
    )


def is_pure_class(kind: type) -> bool:
    """Whether a step may make and use instances of this native class."""
    return kind.__module__ in _MODULES_OF_PURE_CLASSES or kind in _VISIBLE_BASES


def is_pure_function(function: types.BuiltinFunctionType) -> bool:
    if function.__module__ == "builtins":
        return function.__name__ in _PURE_BUILTINS
    owner = function.__self__
    is_of_known_class = isinstance(owner, type) and is_pure_class(owner)
    return (
        function.__module__ in _PURE_MODULES
        or is_mezzos(function)
        or is_of_known_class
        or isinstance(owner, CONTAINERS)
    )


def is_inert(value: Any) -> bool:
    """Descriptors of known classes, and the objects that annotations are made of."""
    if isinstance(value, _DESCRIPTORS):
        owner = value.__objclass__
        return not is_native(owner) or is_mezzos(owner) or is_pure_class(owner)
    kind = type(value)
    is_annotation = kind in (types.GenericAlias, types.UnionType) or kind.__module__ == "typing"
    return is_annotation or kind.__name__ == "_tuplegetter"


class Kind(NamedTuple):
    #: Whether all that an instance holds is in its attributes and items, or is watched by C++.
    has_visible_state: bool
    derives_from_mezzos: bool
    slots: set[str]


def describe(kind: type) -> Kind:
    bases = kind.__mro__
    natives = [base for base in bases if is_native(base) and base.__module__ != "typing"]
    return Kind(
        all(is_mezzos(base) or base in _VISIBLE_BASES for base in natives),
        any(
            base.__module__.partition(".")[0] == "mezzo" and is_trusted_class(base)
            for base in bases
        ),
        {
            name
            for base in bases
            if "__slots__" in vars(base)
            for name, value in vars(base).items()
            if isinstance(value, types.MemberDescriptorType)
        },
    )

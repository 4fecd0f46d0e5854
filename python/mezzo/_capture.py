"""`capture`: the Python values around a recorded step. The recording itself is in C++."""

import copy
import dataclasses
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any, Generic, ParamSpec, TypeVar

from mezzo import _C
from mezzo._C import Tensor

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Rebuild = Callable[[Iterator[Tensor]], Any]

_COMPARED_BY_VALUE = (bool, int, float, str, bytes, type(None), _C.dtype, _C.device, slice, range)


def _take_apart(value: Any, tensors: list[Tensor]) -> tuple[str, Rebuild]:
    """Moves the tensors out of `value`. Returns a key for the rest, and a way to put others in."""
    if isinstance(value, Tensor):
        tensors.append(value)
        return "T", next
    if isinstance(value, _COMPARED_BY_VALUE):
        return repr(value), lambda _: value

    kind = type(value)
    names: list[Any] = []
    if isinstance(value, tuple | list):
        items = list(value)
        assemble = getattr(kind, "_make", kind)
    elif isinstance(value, dict):
        names, items = list(value), list(value.values())
        assemble = _refill(value, names, kind.__setitem__)
    elif dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
        items = [getattr(value, name) for name in names]
        assemble = _refill(value, names, object.__setattr__)
    else:
        return f"<{id(value)}>", lambda _: value

    parts = [_take_apart(item, tensors) for item in items]
    key = f"{kind.__qualname__}{names}({','.join(key for key, _ in parts)})"
    return key, lambda source: assemble([rebuild(source) for _, rebuild in parts])


def _refill(
    model: Any, names: list[Any], put: Callable[[Any, Any, Any], None]
) -> Callable[[list[Any]], Any]:
    def assemble(items: list[Any], template: Any) -> Any:
        result = copy.copy(template)
        for name, item in zip(names, items, strict=True):
            put(result, name, item)
        return result

    # Emptied, so that a recording does not keep the tensors that it was made from.
    return functools.partial(assemble, template=assemble([None] * len(names), model))


class Captured(Generic[Arguments, Result]):
    """A step that is recorded and then replayed."""

    def __init__(self, step: Callable[Arguments, Result]) -> None:
        functools.update_wrapper(self, step, updated=())
        self._step = step
        self._cache = _C.StepCache()

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        inputs: list[Tensor] = []
        settings, rebuild_arguments = _take_apart((args, kwargs) if kwargs else (args,), inputs)

        def body(slots: list[Tensor]) -> tuple[list[Tensor], Any, str]:
            positional, *named = rebuild_arguments(iter(slots))
            outputs: list[Tensor] = []
            key, rebuild = _take_apart(self._step(*positional, **dict(*named)), outputs)
            # Arguments that are known by their id must live as long as the recording does.
            return outputs, (rebuild, rebuild_arguments), key

        outputs, (rebuild_result, _) = self._cache.call(inputs, settings, body)
        result: Result = rebuild_result(iter(outputs))
        return result

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    @property
    def stats(self) -> _C.CaptureStats:
        """How many calls were recorded, replayed or run eagerly."""
        return self._cache.stats()


def capture(step: Callable[Arguments, Result]) -> Captured[Arguments, Result]:
    """Wraps a whole training step, so that it is replayed: as one CUDA graph on a GPU.

    Every call has the effect of exactly one call. Arguments and results may be tensors, numbers and
    strings, in tuples, lists, dictionaries and dataclasses. Results are copies without history. A
    replay runs none of the step's Python; docs/capture.md says what it follows all the same.
    """
    return Captured(step)

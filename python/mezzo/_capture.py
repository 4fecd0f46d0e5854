"""`capture`: the Python values around a recorded step. The recording itself is in C++."""

import functools
import types
from collections.abc import Callable, Iterable
from typing import Any, Generic, ParamSpec, TypeVar

from mezzo import _C
from mezzo._C import Tensor
from mezzo._structure import take_apart
from mezzo.nn._hooks import naming_all_calls

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Captured(Generic[Arguments, Result]):
    """A step that is recorded and then replayed."""

    def __init__(self, step: Callable[Arguments, Result], disable: Iterable[str]) -> None:
        functools.update_wrapper(self, step, updated=())
        self._step = step
        self._cache = _C.StepCache(set(disable))

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        inputs: list[Tensor] = []
        settings, rebuild_arguments = take_apart((args, kwargs) if kwargs else (args,), inputs)

        def body(slots: list[Tensor]) -> tuple[list[Tensor], Any, str]:
            positional, *named = rebuild_arguments(iter(slots))
            outputs: list[Tensor] = []
            with naming_all_calls():  # A profile of a replay needs the modules' paths.
                key, rebuild = take_apart(self._step(*positional, **dict(*named)), outputs)
            # Arguments that are known by their id must live as long as the recording does.
            return outputs, (rebuild, rebuild_arguments), key

        outputs, (rebuild_result, _) = self._cache.call(inputs, settings, body)
        result: Result = rebuild_result(iter(outputs))
        return result

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def explain(self) -> None:
        """Prints why calls were recorded, each recording's work after fusion, and its memory."""
        print(self._cache.explain())

    @property
    def stats(self) -> _C.CaptureStats:
        """How many calls were recorded, replayed or run eagerly."""
        return self._cache.stats()


def capture(
    step: Callable[Arguments, Result], *, disable: Iterable[str] = ()
) -> Captured[Arguments, Result]:
    """Wraps a whole training step, so that it is replayed: as one CUDA graph on a GPU.

    Every call has the effect of exactly one call. Arguments and results may be tensors, numbers and
    strings, in tuples, lists, dictionaries and dataclasses. Results are copies without history. A
    replay runs none of the step's Python; docs/capture.md says what it follows all the same,
    and names the passes that `disable` can turn off.
    """
    return Captured(step, disable)

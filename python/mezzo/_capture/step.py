"""`capture`. Queueing, matching and replaying a step's work are in C++."""

import functools
import types
from collections.abc import Callable, Iterable
from typing import Any, Generic, ParamSpec, TypeVar

from mezzo import _C
from mezzo._capture.arguments import Arguments, tensors_in
from mezzo._capture.observation import Observation
from mezzo._capture.survey import Doubt, Survey
from mezzo._structure import Rebuild, take_apart

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_MOST_SURVEYS = 64


class Captured(Generic[Parameters, Result]):
    """A step whose device work is recorded and then replayed."""

    def __init__(self, step: Callable[Parameters, Result], disable: Iterable[str] = ()) -> None:
        if not callable(step):
            raise TypeError(f"only a function or a module can be captured, not {step!r}")
        functools.update_wrapper(self, step, updated=())
        self.__wrapped__, self._disable = step, set(disable)
        self._cache = _C.StepCache(self._disable)
        # They are kept here, and not in C++, so that a step which refers to itself is collected.
        self._surveys: dict[str, Survey] = {}

    def __call__(self, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        if _C.is_in_captured_step():
            return self.__wrapped__(*args, **kwargs)
        arguments = Arguments(args, kwargs)
        results: list[Result] = []

        def body(is_watched: bool) -> tuple[list[_C.Tensor], Rebuild | None]:
            if is_watched:
                return self._watch(arguments, results)
            results.append(self.__wrapped__(*args, **kwargs))
            return tensors_in(results[0]), None

        tensors, rebuild = self._cache.call(arguments.tensors, arguments.key, body)
        return results.pop() if results else rebuild(iter(tensors))

    def _watch(
        self, arguments: Arguments, results: list[Result]
    ) -> tuple[list[_C.Tensor], Rebuild | None]:
        """Runs the step, and finds out whether a later call could do without its code.

        That takes two calls: the first shows what to guard, and the second that it stays the same.
        """
        survey = self._surveys.get(arguments.key)
        if survey is not None and survey.guards.first_change() is not None:
            survey = None
        with Observation() as observed:
            results.append(self.__wrapped__(*arguments.args, **arguments.kwargs))
        try:
            if not arguments.are_unchanged():
                raise Doubt("changes a list or a dictionary among its arguments")
            if survey is not None and (changed := survey.guards.first_change()) is not None:
                raise Doubt(f"changes `{changed}`")
            if survey is not None and survey.covers(observed):
                _C.require_guards(survey.guards)
            else:
                _C.require_guards(None)
                survey = self._new_survey(arguments, observed, survey)
            survey.check_result(results[0])
        except Doubt as doubt:
            self._surveys.pop(arguments.key, None)
            _C.forbid_skipping(str(doubt))
            return tensors_in(results[0]), None
        tensors: list[_C.Tensor] = []
        return tensors, take_apart(results[0], tensors)[1]

    def _new_survey(self, arguments: Arguments, seen: Observation, old: Survey | None) -> Survey:
        # Inputs of another shape may take another branch.
        if old is not None:
            seen.include(old.observed)
        if len(self._surveys) >= _MOST_SURVEYS:
            del self._surveys[next(iter(self._surveys))]
        survey = Survey(seen, [self.__wrapped__, *arguments.objects], wrapper=Captured)
        self._surveys[arguments.key] = survey
        return survey

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.__wrapped__, self._disable)

    def explain(self) -> None:
        """Prints whether the code is traced or skipped and why, and the work after fusion."""
        print(self._cache.explain())

    @property
    def stats(self) -> _C.CaptureStats:
        """How many calls were recorded, replayed or run eagerly."""
        return self._cache.stats()


def capture(
    step: Callable[Parameters, Result], *, disable: Iterable[str] = ()
) -> Captured[Parameters, Result]:
    """Wraps a step, such as a whole step of training, so that its device work runs fused.

    On a GPU that is one CUDA graph. Every call has the effect of an eager one, in Python too.
    docs/capture.md names the passes that `disable` can turn off.
    """
    return Captured(step, disable)

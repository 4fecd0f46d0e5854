"""Noticing that training has failed."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from mezzo import Tensor
from mezzo.datasets.labelled import Array


class DivergenceError(RuntimeError):
    """The model is of no more use; the message says how that shows."""


class LossWatch:
    """Counts bad losses in a row. One alone does no harm where the loss scaler skips its step."""

    MOST_IN_A_ROW = 10
    # Clipping, or a norm, can keep the loss of a ruined model finite.
    MOST_GROWTH = 1e6

    def __init__(self) -> None:
        self._limit: float | None = None
        self._in_a_row, self._symptom = 0, ""

    def add(self, step: int, loss: float) -> None:
        if self._limit is None and math.isfinite(loss):
            self._limit = self.MOST_GROWTH * max(loss, 1)
        if self._limit is not None and abs(loss) <= self._limit:
            self._in_a_row = 0
            return
        self._in_a_row += 1
        if self._in_a_row == 1:
            self._symptom = f"the loss was {loss:.3g} at step {step}, and did not recover"

    @property
    def in_doubt(self) -> bool:
        return self._in_a_row > 1

    def check(self, at_end: bool = False) -> None:
        if self._in_a_row >= self.MOST_IN_A_ROW or (at_end and self.in_doubt):
            raise DivergenceError(self._symptom)


def _tensors_in(state: Any, place: str) -> Iterator[tuple[str, Tensor]]:
    if isinstance(state, Tensor):
        yield place, state
    elif isinstance(state, dict | list | tuple):
        for key, part in state.items() if isinstance(state, dict) else enumerate(state):
            yield from _tensors_in(part, f"{place}.{key}" if place else str(key))


def check_state(state: dict[str, Any], step: int) -> None:
    for place, tensor in _tensors_in(state, ""):
        if tensor.is_floating_point() and not tensor.isfinite().all().item():
            raise DivergenceError(f"{place} is not finite after step {step}")


def checked_outputs(outputs: Array) -> Array:
    """The largest of several NaNs would pass for a class."""
    if not np.isfinite(outputs).all():
        raise DivergenceError("the model's outputs are not finite")
    return outputs

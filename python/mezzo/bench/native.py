"""The workloads' models as `mezzo.models` has them in C++, on the same batches."""

import dataclasses
from collections.abc import Callable
from typing import Any

from mezzo import Tensor, models, nn
from mezzo.nn import functional as F


class _WithLoss(nn.Module):
    def __init__(self, model: nn.Module, loss: Callable[..., Tensor]) -> None:
        super().__init__()
        self.model, self._loss = model, loss

    def forward(self, *batch: Tensor) -> Tensor:
        return self._loss(self.model, *batch)


def _lstm(work: Any, dropout: bool) -> nn.Module:
    def loss(model: nn.Module, words: Tensor) -> Tensor:
        return F.cross_entropy(model(words[:-1])[0].flatten(0, 1), words[1:].flatten())

    return _WithLoss(models.LstmLm(dropout=0.0), loss)


REFERENCE_MODELS: dict[str, Callable[[Any, bool], nn.Module]] = {"lstm": _lstm}


def with_reference_model(name: str, work: Any, dropout: bool) -> Any:
    return dataclasses.replace(work, model=REFERENCE_MODELS[name](work, dropout))

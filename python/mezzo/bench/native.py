"""The workloads' models as `mezzo.models` has them in C++, on the same batches."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

from mezzo import _C, Tensor, models, nn
from mezzo.nn import functional as F


class _WithLoss(nn.Module):
    def __init__(self, model: nn.Module, loss: Callable[..., Tensor]) -> None:
        super().__init__()
        self.model, self._loss = model, loss

    def forward(self, *batch: Tensor) -> Tensor:
        return self._loss(self.model, *batch)


def _lstm(work: Any, dropout: bool) -> nn.Module:
    def loss(model: nn.Module, words: Tensor) -> Any:
        return F.cross_entropy(model(words[:-1])[0].flatten(0, 1), words[1:].flatten())

    return _WithLoss(models.LstmLm(dropout=0.0), loss)


def _bert(work: Any, dropout: bool) -> nn.Module:
    """Training has no use for logits, so the masked-word head scores labelled words alone."""
    head: dict[str, Any] = {}
    if work.model.masked_lm:
        labelled = int((work.batch[-1] != -100).sum())
        head = {"return_logits": False, "max_labels": _C.bucket_for(labelled)}

    def loss(model: nn.Module, ids: Tensor, kinds: Tensor, keep: Tensor, labels: Tensor) -> Any:
        return model(ids, keep, kinds, labels=labels, **head).loss

    rate = 0.1 if dropout else 0.0
    config = models.BertConfig(
        num_hidden_layers=len(work.model.layers),
        hidden_dropout_prob=rate,
        attention_probs_dropout_prob=rate,
    )
    kind = models.BertForMaskedLM if work.model.masked_lm else models.BertForSequenceClassification
    return _WithLoss(kind(config), loss)


def _seq2seq(work: Any, dropout: bool) -> nn.Module:
    """It has the workload's sizes, but also masks, two more layers and a tied output."""

    def loss(model: nn.Module, source: Tensor, target: Tensor) -> Any:
        return F.cross_entropy(model(source, target[:-1]).flatten(0, 1), target[1:].flatten())

    words, width = work.model.source.weight.shape
    model = models.Seq2Seq(words, words, width, width, 4, bidirectional=False, dropout=0.0)
    return _WithLoss(model, loss)


def _resnet(depth: int, groups: int, work: Any, dropout: bool) -> nn.Module:
    def loss(model: nn.Module, clips: Tensor, labels: Tensor) -> Any:
        return F.cross_entropy(model(clips), labels)

    classes = work.model.classify.out_features
    return _WithLoss(models.ResNet3d(depth, classes, groups=groups), loss)


def _vqvae(work: Any, dropout: bool) -> nn.Module:
    def loss(model: nn.Module, volumes: Tensor) -> Any:
        reconstruction, commitment, _ = model(volumes)
        return F.mse_loss(reconstruction, volumes) + commitment

    return _WithLoss(models.VqVae3d(restart_below=0), loss)


REFERENCE_MODELS: dict[str, Callable[[Any, bool], nn.Module]] = {
    "bert": _bert,
    "bert-mlm": _bert,
    "lstm": _lstm,
    "seq2seq-batched": _seq2seq,
    "resnet3d": partial(_resnet, 50, 1),
    "resnext3d": partial(_resnet, 101, 32),
    "vqvae": _vqvae,
}


def with_reference_model(name: str, work: Any, dropout: bool) -> Any:
    return dataclasses.replace(work, model=REFERENCE_MODELS[name](work, dropout))

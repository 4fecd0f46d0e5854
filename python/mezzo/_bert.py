"""The arguments and results of transformers, for the BERT classes that C++ defines."""

from dataclasses import dataclass
from typing import Any

from mezzo import _C, _pretrained
from mezzo._C import Tensor
from mezzo._C.models import BertConfig
from mezzo._support import method_of, named
from mezzo.nn._native import Native

NO_LABEL = -100


class _Output:
    def __getitem__(self, key: str | int | slice) -> Any:
        """A field by its name, or by its position among those that are not None."""
        present = {name: value for name, value in vars(self).items() if value is not None}
        return present[key] if isinstance(key, str) else tuple(present.values())[key]


@dataclass
class BertOutput(_Output):
    last_hidden_state: Tensor
    pooler_output: Tensor | None


@dataclass
class HeadOutput(_Output):
    loss: Tensor | None
    logits: Tensor | None


class _Configured(Native):
    def __init__(self, config: BertConfig) -> None:
        super().__init__(config)

    @property
    def config(self) -> BertConfig:
        config: BertConfig = self._cpp_module.config
        return config


class BertLayer(_Configured, cpp_class=_C.models.BertLayer):
    """Self-attention and a feed-forward network."""


class _Pretrained(_Configured):
    from_pretrained: Any = classmethod(_pretrained.from_pretrained)
    save_pretrained = _pretrained.save_pretrained


class BertModel(_Pretrained, cpp_class=_C.models.BertModel):
    """BERT's encoder."""

    def __init__(self, config: BertConfig, add_pooling_layer: bool = True) -> None:
        Native.__init__(self, config, add_pooling_layer)

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        *,
        starts: Tensor | None = None,
        longest: int = 0,
    ) -> BertOutput:
        """Takes tensors of [batch, length], or what `pack` returns."""
        inputs = [input_ids, attention_mask, token_type_ids, position_ids, starts]
        return BertOutput(*self._in_cpp()._run(inputs, longest, None))


class BertForSequenceClassification(_Pretrained, cpp_class=_C.models.BertForSequenceClassification):
    """BERT with a head that labels a text or a pair."""

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        *,
        labels: Tensor | None = None,
        starts: Tensor | None = None,
        longest: int = 0,
    ) -> HeadOutput:
        """Takes tensors of [batch, length], or what `pack` returns. Labels give a loss."""
        inputs = [input_ids, attention_mask, token_type_ids, position_ids, starts]
        return HeadOutput(*self._in_cpp()._run(inputs, longest, labels))


class BertForMaskedLM(_Pretrained, cpp_class=_C.models.BertForMaskedLM):
    """BERT with a head that predicts hidden words."""

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        *,
        labels: Tensor | None = None,
        return_logits: bool = True,
        max_labels: int | None = None,
        starts: Tensor | None = None,
        longest: int = 0,
    ) -> HeadOutput:
        """Takes tensors of [batch, length], or what `pack` returns. A label of -100 is passed over.

        Without `return_logits`, only the labelled tokens are scored. A captured step then needs
        `max_labels`, a bound on their number in a batch.
        """
        inputs = [input_ids, attention_mask, token_type_ids, position_ids, starts]
        if return_logits:
            return HeadOutput(*self._in_cpp()._run(inputs, longest, labels))
        if labels is None:
            raise ValueError("BertForMaskedLM: return_logits=False needs labels")
        return HeadOutput(self._in_cpp()._loss(inputs, longest, labels, max_labels), None)


def _as_lists(values: Any) -> list[Any]:
    rows = values.tolist() if hasattr(values, "tolist") else values
    rows = [row.tolist() if hasattr(row, "tolist") else row for row in rows]
    if not all(isinstance(row, list | tuple) for row in rows):
        raise ValueError("pack: expected a list of tokens for each sentence")
    return rows


def pack(
    input_ids: Any,
    token_type_ids: Any = None,
    attention_mask: Any = None,
    *,
    word_labels: Any = None,
    device: _C.device | str = "cpu",
) -> dict[str, Any]:
    """Sets sentences end to end, as the arguments of a BERT: `model(**pack(**tokenized))`.

    Each argument has a list or an array for each sentence. Tokens that `attention_mask` hides are
    left out. `word_labels` become the `labels` and `max_labels` of `BertForMaskedLM`. Sizes are
    rounded up to a few buckets, so that a captured step is seldom recorded.
    """
    masks = None if attention_mask is None else _as_lists(attention_mask)

    def visible(name: str, values: Any) -> list[list[int]]:
        rows = _as_lists(values)
        if list(map(len, rows)) != list(map(len, input_ids)):
            raise ValueError(f"pack: {name} must have one entry for each of input_ids")
        if masks is None:
            return rows
        pairs = zip(rows, masks, strict=True)
        return [[x for x, seen in zip(row, mask, strict=True) if seen] for row, mask in pairs]

    if masks is not None:
        visible("attention_mask", masks)
    types = [] if token_type_ids is None else visible("token_type_ids", token_type_ids)
    batch: dict[str, Any] = _C.pack_sentences(visible("input_ids", input_ids), types, device)
    if word_labels is not None:
        labels = visible("word_labels", word_labels)
        count = sum(label != NO_LABEL for row in labels for label in row)
        batch |= {
            "labels": _C.end_to_end(labels, NO_LABEL, device),
            "max_labels": _C.bucket_for(count),
        }
    return batch


def _config_from(settings: dict[str, Any]) -> BertConfig:
    return BertConfig(**settings)


@method_of(BertConfig)
def __reduce__(self: BertConfig) -> tuple[Any, ...]:
    return _config_from, (self.to_dict(),)


@method_of(BertConfig)
@named("__getattr__")
def _setting(self: BertConfig, name: str) -> Any:
    settings = self.to_dict()
    settings["label2id"] = {label: number for number, label in settings["id2label"].items()}
    if name not in settings:
        raise AttributeError(f"BertConfig has no setting '{name}'")
    return settings[name]


@method_of(BertConfig)
def __repr__(self: BertConfig) -> str:
    return f"BertConfig({', '.join(f'{k}={v!r}' for k, v in self.to_dict().items())})"

"""A pretrained tokenizer: transformers reads its folder, and the `tokenizers` package runs it."""

import codecs
import json
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mezzo._optional import require
from mezzo._pretrained import CONFIG
from mezzo.datasets.files import reading
from mezzo.datasets.labelled_text import Texts
from mezzo.models import BertConfig, pack

_SETTINGS = "tokenizer_config.json"
_VOCABULARIES = ("tokenizer*.json", "vocab.txt", "vocab.json", "*.model")
TOKENIZER_FILES = (*_VOCABULARIES, "merges.txt", "added_tokens.json", "special_tokens_map.json")
_PURPOSE = "tokenising text"


@dataclass
class Tokenized:
    ids: list[list[int]]
    types: list[list[int]]
    shortened: int
    """How many texts were too long."""

    def checked(self, config: BertConfig) -> "Tokenized":
        for what, rows, size in [
            ("token", self.ids, config.vocab_size),
            ("token type", self.types, config.type_vocab_size),
        ]:
            if (largest := max((max(row, default=0) for row in rows), default=0)) >= size:
                raise ValueError(
                    f"the tokenizer gives {what} {largest}, but the model has embeddings for {size}"
                )
        return self

    def batch(self, examples: Sequence[int], device: str) -> dict[str, Any]:
        return pack(
            [self.ids[i] for i in examples], [self.types[i] for i in examples], device=device
        )


def _copy(source: Path, patterns: Sequence[str], target: Path) -> None:
    """Without the byte-order mark that an editor may have added, which transformers misreads."""
    for path in {path for pattern in patterns for path in source.glob(pattern)}:
        contents = path.read_bytes().removeprefix(codecs.BOM_UTF8)
        if path.suffix == ".json":
            with reading(path, "a tokenizer's JSON"):
                json.loads(contents)
        (target / path.name).write_bytes(contents)


def read_tokenizer(folder: Path) -> Any:
    """The tokenizer that transformers makes of a model's folder, without running code from it."""
    # transformers would make one that knows only the special tokens.
    if all(path.name == _SETTINGS for pattern in _VOCABULARIES for path in folder.glob(pattern)):
        raise ValueError(f"{folder} has no tokenizer: neither tokenizer.json nor vocab.txt")
    transformers = require("transformers", _PURPOSE)
    with tempfile.TemporaryDirectory() as clean:
        _copy(folder, [CONFIG, *TOKENIZER_FILES], Path(clean))
        with reading(folder, "a tokenizer"):
            tokenizer = transformers.AutoTokenizer.from_pretrained(clean, trust_remote_code=False)
    if tokenizer.init_kwargs.get("auto_map"):
        raise ValueError(
            f"the tokenizer of {folder} needs the folder's code, which Mezzo never runs"
        )
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise ValueError(
            f"the tokenizer of {folder} is a {type(tokenizer).__name__}, which the `tokenizers` "
            "package cannot run"
        )
    return tokenizer


def save_tokenizer(pretrained: Any, source: Path, target: Path) -> None:
    """transformers leaves out vocab.txt, which other tools read."""
    _copy(source, TOKENIZER_FILES, target)
    pretrained.save_pretrained(target)


def state_of(pretrained: Any) -> dict[str, Any]:
    """All that decides the ids, as plain values."""
    options = {
        "token_types": "token_type_ids" in pretrained.model_input_names,
        "split_special_tokens": bool(pretrained.split_special_tokens),
        "truncation_side": pretrained.truncation_side,
    }
    return {"tokenizer": pretrained.backend_tokenizer.to_str(), "tokenizer_options": options}


class Tokenizer:
    """`state` has the entries of `state_of`, whose options are optional."""

    def __init__(self, state: Mapping[str, Any], max_length: int) -> None:
        self.state = {key: state[key] for key in ("tokenizer", "tokenizer_options") if key in state}
        options = state.get("tokenizer_options", {})
        self._has_types = options.get("token_types", True)
        self._tokenizer = require("tokenizers", _PURPOSE).Tokenizer.from_str(state["tokenizer"])
        self._tokenizer.encode_special_tokens = options.get("split_special_tokens", False)
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(
            max_length, direction=options.get("truncation_side", "right")
        )

    @classmethod
    def from_folder(cls, folder: Path, max_length: int) -> "Tokenizer":
        return cls(state_of(read_tokenizer(folder)), max_length)

    def __call__(self, texts: Sequence[Texts]) -> Tokenized:
        encoded = self._tokenizer.encode_batch([t if len(t) == 2 else t[0] for t in texts])
        types = [e.type_ids if self._has_types else [0] * len(e) for e in encoded]
        return Tokenized([e.ids for e in encoded], types, sum(bool(e.overflowing) for e in encoded))

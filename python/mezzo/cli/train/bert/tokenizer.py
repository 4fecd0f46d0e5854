"""A BERT's tokenizer, through the `tokenizers` package."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mezzo._optional import require
from mezzo.datasets.files import reading
from mezzo.datasets.labelled_text import Texts
from mezzo.models import pack

_WHOLE, _SETTINGS, _VOCABULARY = "tokenizer.json", "tokenizer_config.json", "vocab.txt"
TOKENIZER_FILES = (_WHOLE, _SETTINGS, _VOCABULARY, "special_tokens_map.json")


@dataclass
class Tokenized:
    ids: list[list[int]]
    types: list[list[int]]
    shortened: int
    """How many texts were too long."""

    def batch(self, examples: Sequence[int], device: str) -> dict[str, Any]:
        return pack(
            [self.ids[i] for i in examples], [self.types[i] for i in examples], device=device
        )


def _library() -> Any:
    return require("tokenizers", "tokenising text for BERT")


def _read(folder: Path) -> Any:
    library = _library()
    if (whole := folder / _WHOLE).exists():
        with reading(whole, "a tokenizer"):
            return library.Tokenizer.from_str(whole.read_text("utf-8-sig"))
    with reading(path := folder / _SETTINGS, "a tokenizer's settings"):
        settings = dict(json.loads(path.read_bytes())) if path.exists() else {}
    with reading(path := folder / _VOCABULARY, "a vocabulary"):
        # Not normalised, as other text is: that could merge two of its words.
        words = path.read_text("utf-8-sig").removesuffix("\n").split("\n")
        return library.BertWordPieceTokenizer(
            {word.rstrip(): number for number, word in enumerate(words)},
            lowercase=settings.get("do_lower_case", True),
            strip_accents=settings.get("strip_accents"),
            handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
        )


class Tokenizer:
    def __init__(self, tokenizer: Any, max_length: int) -> None:
        self._tokenizer = tokenizer
        tokenizer.no_padding()
        tokenizer.enable_truncation(max_length)

    @classmethod
    def from_folder(cls, folder: Path, max_length: int) -> "Tokenizer":
        if not any((folder / name).exists() for name in (_WHOLE, _VOCABULARY)):
            raise ValueError(f"{folder} has no tokenizer: neither {_WHOLE} nor {_VOCABULARY}")
        return cls(_read(folder), max_length)

    @classmethod
    def from_json(cls, text: str, max_length: int) -> "Tokenizer":
        return cls(_library().Tokenizer.from_str(text), max_length)

    def to_json(self) -> str:
        return str(self._tokenizer.to_str())

    def __call__(self, texts: Sequence[Texts]) -> Tokenized:
        encoded = self._tokenizer.encode_batch([t if len(t) == 2 else t[0] for t in texts])
        shortened = sum(bool(e.overflowing) for e in encoded)
        return Tokenized([e.ids for e in encoded], [e.type_ids for e in encoded], shortened)


def copy_tokenizer(source: Path, target: Path) -> None:
    for name in TOKENIZER_FILES:
        if (source / name).exists():
            shutil.copyfile(source / name, target / name)

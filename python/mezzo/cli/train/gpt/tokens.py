"""How a GPT's text becomes numbers and back: by words, by characters, or by a model's tokenizer."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from mezzo._optional import require
from mezzo.datasets.text import END, UNKNOWN, read_characters, read_splits, words_among


class Tokens(Protocol):
    #: Plain values, from which `tokens_from` makes it again.
    state: dict[str, Any]
    #: The token before a text, and any that is never drawn.
    start: list[int]
    banned: int | None

    def encode(self, text: str) -> list[int]: ...

    def continued(self, text: str, numbers: list[int]) -> str:
        """`text`, with these tokens after it."""


class Vocabulary:
    """Words or characters, with `<eos>` at the end of each line."""

    def __init__(self, vocabulary: list[str], kind: str) -> None:
        self.state: dict[str, Any] = {"vocabulary": vocabulary, "tokens": kind}
        self._vocabulary, self._by_words = vocabulary, kind == "words"
        self._numbers = {token: number for number, token in enumerate(vocabulary)}
        self.start = [self._numbers[END]]
        self.banned: int | None = self._numbers[UNKNOWN]

    def encode(self, text: str) -> list[int]:
        tokens = []
        for line in text.split("\n"):
            tokens += [*(words_among(self._numbers, line) if self._by_words else line), END]
        return self.start + [self._numbers.get(x, self._numbers[UNKNOWN]) for x in tokens[:-1]]

    def continued(self, text: str, numbers: list[int]) -> str:
        for token in (self._vocabulary[number] for number in numbers):
            is_spaced = self._by_words and text[-1:].strip()
            text += "\n" if token == END else f" {token}" if is_spaced else token
        return text


class Subwords:
    """The tokenizer of a pretrained model. A text ends at its `end` token."""

    banned: int | None = None

    def __init__(self, tokenizer: str, start: list[int], end: int | None) -> None:
        self.state: dict[str, Any] = {"tokenizer": tokenizer, "start": start, "end": end}
        self.start, self._end = start, end
        self._tokenizer = require("tokenizers", "tokenising text").Tokenizer.from_str(tokenizer)
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()

    @classmethod
    def of(cls, pretrained: Any) -> "Subwords":
        start = [x for x in (pretrained.bos_token_id, pretrained.eos_token_id) if x is not None]
        return cls(pretrained.backend_tokenizer.to_str(), start[:1], pretrained.eos_token_id)

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text).ids) or self.start

    def continued(self, text: str, numbers: list[int]) -> str:
        if self._end in numbers:
            numbers = numbers[: numbers.index(self._end)]
        # Together, as some tokenizers drop the space that starts a text.
        return str(self._tokenizer.decode(self.encode(text) + numbers))

    def read(self, path: Path) -> dict[str, list[int]]:
        def numbers_in(file: Path) -> list[int]:
            return self.encode("".join("\n" if x == END else x for x in read_characters(file)))

        return read_splits(path, numbers_in)


def tokens_from(state: Mapping[str, Any]) -> Tokens:
    if "tokenizer" in state:
        return Subwords(state["tokenizer"], state["start"], state["end"])
    return Vocabulary(state["vocabulary"], state["tokens"])

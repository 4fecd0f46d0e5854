"""Training, evaluating and sampling an LSTM language model."""

import dataclasses
import math
import re
import textwrap
from typing import Any

import mezzo
import mezzo.nn.functional as F
from mezzo import Tensor
from mezzo.cli.training import Hardware
from mezzo.datasets.text import END, UNKNOWN

State = tuple[Tensor, Tensor]


@dataclasses.dataclass
class Recipe:
    """By default, the medium recipe of Zaremba, Sutskever and Vinyals (2014, arXiv 1409.2329)."""

    hidden_size: int = 650
    layers: int = 2
    dropout: float = 0.5
    batch_size: int = 20
    window: int = 35
    epochs: int = 39
    optimizer: str = "sgd"
    lr: float = 1.0
    steady_epochs: int = 6
    decay: float = 1.2
    clip: float = 5.0

    def rate(self, epoch: int) -> float:
        return self.lr * self.decay ** -max(0, epoch - self.steady_epochs)


class Streams:
    """A text cut into parallel streams, which are read a window at a time."""

    def __init__(self, words: list[int], batch_size: int, window: int, device: str) -> None:
        self.batch_size = min(batch_size, len(words) // 2)
        length = len(words) // self.batch_size
        streams = mezzo.tensor(words[: length * self.batch_size], device=device)
        self._words = streams.view(self.batch_size, length).t().contiguous()
        self._starts = range(0, length - 1, window)

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, position: int) -> Tensor:
        """A window has one word more, as the targets are the inputs moved on by one."""
        start = self._starts[position]
        return self._words[start : start + self._starts.step + 1]


class Trainer:
    STATEFUL = ("model", "optimizer", "scaler")

    def __init__(self, vocabulary_size: int, recipe: Recipe, hardware: Hardware) -> None:
        self.recipe, self.hardware = recipe, hardware
        self.model = mezzo.models.LstmLm(
            vocabulary_size,
            recipe.hidden_size,
            recipe.layers,
            recipe.dropout,
            device=hardware.device,
        )
        kind = mezzo.optim.SGD if recipe.optimizer == "sgd" else mezzo.optim.AdamW
        self.optimizer = kind(self.model.parameters(), lr=recipe.lr)
        self.scaler = hardware.scaler()
        self.carried: State | None = None
        self.step, self.score = mezzo.capture(self._step), mezzo.capture(self._score)

    def _score(self, words: Tensor, state: State | None) -> tuple[Tensor, State]:
        with self.hardware.autocast():
            logits, state = self.model(words[:-1], state)
            return F.cross_entropy(logits.flatten(0, 1), words[1:].flatten()), state

    def _step(self, words: Tensor, state: State | None) -> tuple[Tensor, State]:
        self.optimizer.zero_grad()
        loss, state = self._score(words, state)
        # The recipe's rate and clipping are for a loss that is summed over time.
        self.scaler.scale(loss * (len(words) - 1)).backward()
        self.scaler.unscale_(self.optimizer)
        mezzo.nn.utils.clip_grad_norm_(self.model.parameters(), self.recipe.clip)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return loss, state

    def train(self, text: Streams, epoch: int, position: int) -> Tensor:
        if position == 0:
            self.model.train()
            self.optimizer.param_groups[0]["lr"] = self.recipe.rate(epoch)
            self.carried = None
        loss, self.carried = self.step(text[position], self.carried)
        return loss

    def state_dict(self) -> dict[str, Any]:
        parts = {name: getattr(self, name).state_dict() for name in self.STATEFUL}
        return parts | {"carried": self.carried, "random": self._generator().get_state()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self.STATEFUL:
            getattr(self, name).load_state_dict(state[name])
        self._generator().set_state(state["random"])
        if state["carried"]:
            hidden, cell = (x.to(self.hardware.device) for x in state["carried"])
            self.carried = hidden, cell

    def _generator(self) -> mezzo.Generator:
        return mezzo._C.default_generator(self.hardware.device)

    @mezzo.no_grad()
    def perplexity(self, text: Streams, windows: int) -> float:
        self.model.eval()
        state, losses, count = None, [], 0
        for position in range(min(windows, len(text))):
            words = text[position]
            loss, state = self.score(words, state)
            losses.append(loss * (len(words) - 1))
            count += len(words) - 1
        return (mezzo.stack(losses).double().sum() / count).exp().item()

    @mezzo.no_grad()
    def sample(self, vocabulary: list[str], length: int = 80, temperature: float = 0.8) -> str:
        self.model.eval()
        word = mezzo.tensor([[vocabulary.index(END)]], device=self.hardware.device)
        state, chosen = None, []
        for _ in range(length):
            logits, state = self.model(word, state)
            logits[..., vocabulary.index(UNKNOWN)] = -math.inf
            # The largest of the logits plus Gumbel noise is a draw from their softmax.
            word = (logits / temperature - (-mezzo.rand_like(logits).log()).log()).argmax(-1)
            chosen.append(word)
        text = " ".join(vocabulary[number] for number in mezzo.cat(chosen).flatten().tolist())
        paragraphs = re.sub(r" (?=[.,:;)])|(?<=\() ", "", text).split(END)
        return "\n".join(textwrap.fill(p.strip(), 96) for p in paragraphs if p.strip())

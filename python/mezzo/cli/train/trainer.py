"""A training step and its state, for any model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import mezzo
from mezzo import Tensor
from mezzo.cli.train import job
from mezzo.cli.train.options import Hardware
from mezzo.nn import Module
from mezzo.optim import Optimizer

Examples = Sequence[int]
"""The numbers of the examples in a batch."""

Random = np.random.Generator


@dataclass
class Progress:
    """`step` of `total` steps are done, and the next belongs to `epoch`, which counts from 1."""

    step: int
    total: int
    epoch: int


def in_batches(examples: Examples, size: int) -> list[Examples]:
    return [examples[start : start + size] for start in range(0, len(examples), size)]


def shuffled_batches(count: int, size: int, random: Random) -> list[Examples]:
    return in_batches(random.permutation(count).tolist(), size)


def warm_up_then_fall(progress: Progress, warm_share: float) -> float:
    """A rate factor that rises to 1 over a share of the run, and then falls in a line to 0."""
    warm = max(1, round(warm_share * progress.total))
    rising = (progress.step + 1) / warm
    return min(rising, (progress.total - progress.step) / (progress.total - warm + 1))


def adamw_for(model: Module, lr: float, weight_decay: float) -> mezzo.optim.AdamW:
    """Biases and norms do not decay."""
    matrices = [p for p in model.parameters() if p.dim() > 1]
    vectors = [p for p in model.parameters() if p.dim() == 1]
    groups: list[dict[str, Any]] = [{"params": matrices}, {"params": vectors, "weight_decay": 0.0}]
    return mezzo.optim.AdamW(groups, lr=lr, weight_decay=weight_decay)


class Trainer(ABC):
    """A subclass says how examples become batches, what the loss is, and how to evaluate.

    `data` holds plain values that identify the training data, such as a checksum, and whatever
    `mezzo predict` will need, such as a vocabulary. A run resumes only if they are unchanged.
    `held_out` has the batches, of any type, of the "valid" and "test" splits where those exist.
    """

    STATEFUL = ("model", "optimizer", "scaler")

    def __init__(
        self,
        model: Module,
        optimizer: Optimizer,
        hardware: Hardware,
        *,
        data: dict[str, Any],
        held_out: Mapping[str, Sequence[Any]],
        clip: float | None = None,
    ) -> None:
        self.model, self.optimizer, self.hardware = model, optimizer, hardware
        self.data, self.held_out = data, held_out
        self.forward = hardware.wrap(model)
        self.scaler = hardware.scaler()
        self.step = mezzo.capture(self.learn)
        self._clip = clip
        # What makes the average of the ranks' losses the loss of the whole batch.
        self._weight = mezzo.ones((), device=hardware.device) if job.size() > 1 else None
        self._set_apart_random_numbers()
        self._full_rates = [group["lr"] for group in optimizer.param_groups]

    @abstractmethod
    def plan(self, random: Random) -> Sequence[Examples]:
        """The batches of an epoch, in order. Every epoch has the same number of them."""

    @abstractmethod
    def batch(self, examples: Examples, random: Random) -> tuple[Any, ...]:
        """The arguments of `loss`, on the device. Each new shape costs a recording."""

    def loss(self, *args: Any, **kwargs: Any) -> Tensor:
        """What `learn` lowers, captured and under autocast. It calls the model as `forward`."""
        raise NotImplementedError

    @abstractmethod
    def evaluate(self, batches: Sequence[Any]) -> dict[str, float]:
        """Named scores for held-out batches. It runs in eval mode, without gradients."""

    def evaluate_at_end(self, batches: Sequence[Any]) -> dict[str, float]:
        """May add scores that would cost too much after every epoch."""
        return self.evaluate(batches)

    def rate_factor(self, progress: Progress) -> float:
        """Multiplies the learning rates that the optimizer was made with."""
        return 1.0

    def speeds(self, steps_a_second: float) -> dict[str, float]:
        """The speed of training in the model's own units, such as sentences a second."""
        return {}

    def learn(self, *batch: Any) -> Any:
        self.optimizer.zero_grad()
        with self.hardware.autocast():
            loss = self.loss(*batch)
        self.update(loss)
        return loss

    def update(self, loss: Tensor) -> None:
        self.scaler.scale(loss if self._weight is None else loss * self._weight).backward()
        if self._clip is not None:
            self.scaler.unscale_(self.optimizer)
            mezzo.nn.utils.clip_grad_norm_(self.model.parameters(), self._clip)
        self.scaler.step(self.optimizer)
        self.scaler.update()

    def train(self, batch: tuple[Any, ...]) -> Tensor:
        loss: Tensor = self.step(*batch)
        return loss

    def train_on(self, examples: Examples, random: Random) -> Tensor:
        """Takes a step on this rank's part of a batch, and gives the loss of the whole."""
        batch = self.batch(self.hardware.share(examples), random)
        if self._weight is None:
            return self.train(batch)
        self._weight.fill_(len(job.part_of(examples)) * job.size() / len(examples))
        loss = self.train(batch) * self._weight
        mezzo.distributed.all_reduce(loss, mezzo.distributed.ReduceOp.AVG)
        return loss

    def follow_schedule(self, progress: Progress) -> None:
        factor = self.rate_factor(progress)
        for group, full in zip(self.optimizer.param_groups, self._full_rates, strict=True):
            if group["lr"] != full * factor:
                group["lr"] = full * factor

    def state_dict(self) -> dict[str, Any]:
        """Every rank calls it, and rank 0 saves the result."""
        parts = {name: getattr(self, name).state_dict() for name in self.STATEFUL}
        return parts | {"random": self._generator().get_state(), "data": self.data}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["data"] != self.data:
            raise ValueError("the training data is not the one that the checkpoint was trained on")
        for name in self.STATEFUL:
            getattr(self, name).load_state_dict(state[name])
        self._generator().set_state(state["random"])
        self._set_apart_random_numbers()

    def _set_apart_random_numbers(self) -> None:
        """Ranks start from rank 0's generator, but must not drop out the same units."""
        generator = self._generator()
        generator._set_state((generator.initial_seed() + job.rank()) % 2**64, generator._draws)

    def _generator(self) -> mezzo.Generator:
        return mezzo._C.default_generator(self.hardware.device)

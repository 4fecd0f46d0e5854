"""The state of random generators, and the samplers that only spell others differently."""

import secrets
import typing

import numpy as np

from mezzo import _C
from mezzo._C import Generator, Tensor
from mezzo._C import functions as ops
from mezzo._creation import tensor
from mezzo._support import method_of

__all__ = [
    "default_generator", "get_rng_state", "initial_seed", "normal", "randint_like", "seed",
    "set_rng_state",
]  # fmt: skip

default_generator = _C.default_generator("cpu")


@method_of(Generator)
def get_state(self: Generator) -> Tensor:
    """The seed and the number of draws, as 16 bytes."""
    return tensor(np.array([self.initial_seed(), self._draws], "<u8").view(np.uint8))


@method_of(Generator)
def set_state(self: Generator, new_state: Tensor) -> Generator:
    """Continues from where `get_state` was called, on any device."""
    if new_state.dtype is not _C.uint8 or new_state.shape != (16,):
        raise RuntimeError("set_state: expected the 16 bytes that get_state returns")
    start, draws = new_state.cpu().contiguous().numpy().view("<i8").tolist()
    self._set_state(start % 2**64, draws)
    return self


def get_rng_state() -> Tensor:
    """The state of the CPU's default generator."""
    return get_state(default_generator)


def set_rng_state(new_state: Tensor) -> None:
    """Restores the state of the CPU's default generator."""
    set_state(default_generator, new_state)


def initial_seed() -> int:
    """The seed of the CPU's default generator."""
    return default_generator.initial_seed()


def seed() -> int:
    """Seeds every default generator unpredictably, and returns the seed."""
    return ops.manual_seed(secrets.randbits(63)).initial_seed()


def normal(
    mean: Tensor | float = 0.0,
    std: Tensor | float = 1.0,
    size: typing.Any = None,
    *,
    generator: Generator | None = None,
    **options: typing.Any,
) -> Tensor:
    """Normal noise of shape `size`, or else of the shape that `mean` and `std` broadcast to."""
    if size is not None:
        requires_grad = options.pop("requires_grad", False)
        noise: Tensor = ops.empty(size, **options)
        noise.normal_(float(mean), float(std), generator=generator)
        return noise.requires_grad_(requires_grad)
    if options:
        raise TypeError(f"normal: {', '.join(options)} can be given only with a size")
    if not isinstance(std, Tensor) and std < 0:
        raise RuntimeError(f"normal: the standard deviation must not be negative, but is {std}")
    noise = ops.empty_like(ops.add(mean, std)).normal_(generator=generator)
    return (noise * std + mean).detach()


def randint_like(input: Tensor, *bounds: int, **options: typing.Any) -> Tensor:
    """Takes `high`, or `low` and `high`, and then the options of `randint`."""
    named = [options.pop(name) for name in ("low", "high") if name in options]
    options = {"dtype": input.dtype, "device": input.device} | options
    result: Tensor = ops.randint(*bounds, *named, input.shape, **options)
    return result


@method_of(Tensor)
def log_normal_(
    self: Tensor, mean: float = 1, std: float = 2, *, generator: Generator | None = None
) -> Tensor:
    """Fills it with noise whose logarithm is normal."""
    return self.normal_(mean, std, generator=generator).exp_()

"""Host-side randomness that follows Mezzo's generators."""

import numpy as np

from mezzo._C import Generator
from mezzo._C.functions import randint


def draw_seed(generator: Generator | None) -> int:
    device = "cpu" if generator is None else generator.device
    high, low = randint(0, 2**31, (2,), generator=generator, device=device).tolist()
    return int(high << 31 | low)


def draw_stream(generator: Generator | None) -> np.random.RandomState:
    """Of NumPy's generators, this one gives the same numbers in every release."""
    return np.random.RandomState(divmod(draw_seed(generator), 2**32))

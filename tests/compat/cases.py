"""What the programs that run on both libraries share. Each returns the values to compare."""

import numpy as np
import torch

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def noise(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(shape, dtype=np.float32))


def integers(high, *shape, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).integers(1, high, shape))

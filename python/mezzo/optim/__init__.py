"""Optimizers. Each runs as one fused kernel over all parameters."""

from mezzo.optim import lr_scheduler as lr_scheduler
from mezzo.optim import optimizer as optimizer
from mezzo.optim.algorithms import *
from mezzo.optim.optimizer import Optimizer as Optimizer

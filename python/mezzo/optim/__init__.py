"""Optimizers. Those that are elementwise run as one fused kernel over all parameters."""

from mezzo.optim import lr_scheduler as lr_scheduler
from mezzo.optim import optimizer as optimizer
from mezzo.optim import swa_utils as swa_utils
from mezzo.optim.adaptive import *
from mezzo.optim.algorithms import *
from mezzo.optim.lbfgs import LBFGS as LBFGS
from mezzo.optim.optimizer import Optimizer as Optimizer

"""Mixed precision: PyTorch's `autocast` and `GradScaler`, and apex's `initialize`."""

from mezzo._C import Policy as Policy
from mezzo._C import Rule as Rule
from mezzo.amp.autocast_mode import *
from mezzo.amp.grad_scaler import GradScaler as GradScaler
from mezzo.amp.opt_level import *
from mezzo.amp.overflow import find_overflow as find_overflow
from mezzo.nn._hooks import set_policy as set_policy

"""Learning-rate schedules."""

from mezzo.optim.lr_scheduler.base import LRScheduler as LRScheduler
from mezzo.optim.lr_scheduler.combined import *
from mezzo.optim.lr_scheduler.cycles import *
from mezzo.optim.lr_scheduler.factors import *
from mezzo.optim.lr_scheduler.plateau import ReduceLROnPlateau as ReduceLROnPlateau

_LRScheduler = LRScheduler

"""Modules. They are written in C++, and Python can subclass and mix them."""

from mezzo._C.nn import *
from mezzo.nn import functional as functional
from mezzo.nn import init as init
from mezzo.nn import module as module  # Completes the Module class.
from mezzo.nn import parallel as parallel
from mezzo.nn import parameter as parameter
from mezzo.nn import utils as utils
from mezzo.nn.containers import *
from mezzo.nn.parallel import DataParallel as DataParallel
from mezzo.nn.parallel import SyncBatchNorm as SyncBatchNorm
from mezzo.nn.transformer import *

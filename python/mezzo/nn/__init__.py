"""Modules. They are ordinary Python objects, which call C++ for their arithmetic."""

from mezzo.nn import functional as functional
from mezzo.nn import init as init
from mezzo.nn import modules as modules
from mezzo.nn import parallel as parallel
from mezzo.nn import parameter as parameter
from mezzo.nn import utils as utils
from mezzo.nn.modules import *
from mezzo.nn.parallel import DataParallel as DataParallel
from mezzo.nn.parameter import *

"""The functions behind the modules."""

from mezzo._C.functional import *
from mezzo._C.functions import relu as relu
from mezzo._C.functions import sigmoid as sigmoid
from mezzo._C.functions import tanh as tanh

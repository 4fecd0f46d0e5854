"""The functions behind the modules."""

from mezzo._C.functional import *
from mezzo.nn._functions import *

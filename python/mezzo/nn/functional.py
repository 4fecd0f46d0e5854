"""The functions behind the modules."""

from mezzo._C.functional import *
from mezzo.nn._functional import *
from mezzo.nn._spatial import *

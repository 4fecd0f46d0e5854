"""Ways to initialise parameters."""

from mezzo._C.init import *
from mezzo._C.init import _calculate_fan_in_and_fan_out as _calculate_fan_in_and_fan_out

"""Ways to initialise parameters."""

from mezzo._C import Tensor
from mezzo._C import init as _cpp
from mezzo._C.init import *
from mezzo._C.init import _calculate_fan_in_and_fan_out as _calculate_fan_in_and_fan_out


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    if mode.lower() not in ("fan_in", "fan_out"):
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', not {mode!r}")
    return _calculate_fan_in_and_fan_out(tensor)[mode.lower() == "fan_out"]


# The older names.
constant = _cpp.constant_
dirac = _cpp.dirac_
eye = _cpp.eye_
kaiming_normal = _cpp.kaiming_normal_
kaiming_uniform = _cpp.kaiming_uniform_
normal = _cpp.normal_
orthogonal = _cpp.orthogonal_
sparse = _cpp.sparse_
uniform = _cpp.uniform_
xavier_normal = _cpp.xavier_normal_
xavier_uniform = _cpp.xavier_uniform_

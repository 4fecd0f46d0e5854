"""The older spelling of `mezzo.amp`, for GPUs."""

import functools

from mezzo import _C, amp
from mezzo.amp import custom_bwd as custom_bwd
from mezzo.amp import custom_fwd as custom_fwd

GradScaler = functools.partial(amp.GradScaler, "cuda")


def autocast(
    enabled: bool = True, dtype: _C.dtype = _C.float16, cache_enabled: bool = True
) -> amp.autocast:
    return amp.autocast("cuda", dtype, enabled)

"""Where a step's time goes, and what to do about it."""

from mezzo._C.profiler import Average as Average
from mezzo.profiler._profile import ProfilerActivity as ProfilerActivity
from mezzo.profiler._profile import profile as profile
from mezzo.profiler._profile import supported_activities as supported_activities
from mezzo.profiler._profile import tensorboard_trace_handler as tensorboard_trace_handler
from mezzo.profiler._ranges import emit_nvtx as emit_nvtx
from mezzo.profiler._ranges import record_function as record_function
from mezzo.profiler._results import Advice as Advice
from mezzo.profiler._results import Averages as Averages
from mezzo.profiler._results import DeviceLimits as DeviceLimits
from mezzo.profiler._results import Event as Event
from mezzo.profiler._results import Kernel as Kernel
from mezzo.profiler._schedule import ProfilerAction as ProfilerAction
from mezzo.profiler._schedule import schedule as schedule

"""Jobs of several processes: NCCL between GPUs, and Gloo between CPUs. See docs/distributed.md."""

from mezzo._C import ProcessGroup as ProcessGroup
from mezzo._C import ReduceOp as ReduceOp
from mezzo.distributed._collectives import *
from mezzo.distributed._group import *
from mezzo.distributed._messages import *

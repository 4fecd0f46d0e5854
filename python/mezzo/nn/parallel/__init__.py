"""Modules that divide a batch among devices. See docs/distributed.md."""

from mezzo.nn.parallel.data_parallel import DataParallel as DataParallel
from mezzo.nn.parallel.distributed import DistributedDataParallel as DistributedDataParallel

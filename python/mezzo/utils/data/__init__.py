"""Data sets, samplers and the loader that makes batches of them."""

from mezzo.utils.data.collate import default_collate as default_collate
from mezzo.utils.data.collate import default_convert as default_convert
from mezzo.utils.data.dataloader import DataLoader as DataLoader
from mezzo.utils.data.dataset import *
from mezzo.utils.data.distributed import DistributedSampler as DistributedSampler
from mezzo.utils.data.sampler import *
from mezzo.utils.data.workers import get_worker_info as get_worker_info

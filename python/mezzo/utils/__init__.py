"""Data loading, DLPack and activation checkpointing."""

from mezzo.utils import checkpoint as checkpoint
from mezzo.utils import data as data
from mezzo.utils import dlpack as dlpack

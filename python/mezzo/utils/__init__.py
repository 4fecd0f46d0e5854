"""Data loading, DLPack and activation checkpointing."""

from mezzo.utils import data as data
from mezzo.utils import dlpack as dlpack

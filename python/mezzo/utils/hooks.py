"""Where PyTorch programs import this from."""

from mezzo._handles import RemovableHandle as RemovableHandle

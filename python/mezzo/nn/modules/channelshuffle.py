"""Mixing the groups of a grouped convolution."""

from mezzo._C import Tensor
from mezzo.nn import functional as F
from mezzo.nn.modules.module import Module
from mezzo.nn.modules.utils import settings

__all__ = [
    "ChannelShuffle",
]


class ChannelShuffle(Module):
    """Interleaves groups of channels."""

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, input: Tensor) -> Tensor:
        return F.channel_shuffle(input, self.groups)

    def extra_repr(self) -> str:
        return settings(self, "groups")

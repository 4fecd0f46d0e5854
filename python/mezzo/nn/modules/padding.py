"""Padding: one amount for all sides, or a pair for each axis from the last one back."""

from typing import ClassVar

from mezzo._C import Tensor
from mezzo.nn import functional as F
from mezzo.nn.modules.module import Module
from mezzo.nn.modules.utils import Sizes, _ntuple, settings

__all__ = [
    "CircularPad1d",
    "CircularPad2d",
    "CircularPad3d",
    "ConstantPad1d",
    "ConstantPad2d",
    "ConstantPad3d",
    "ReflectionPad1d",
    "ReflectionPad2d",
    "ReflectionPad3d",
    "ReplicationPad1d",
    "ReplicationPad2d",
    "ReplicationPad3d",
    "ZeroPad1d",
    "ZeroPad2d",
    "ZeroPad3d",
]


class _PadNd(Module):
    _axes: ClassVar[int]
    _mode: ClassVar[str]

    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        sides = 2 * self._axes
        amounts = _ntuple(sides)(padding)
        self.padding = amounts * sides if len(amounts) == 1 else amounts

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode)

    def extra_repr(self) -> str:
        return str(self.padding)


class _ConstantPadNd(_PadNd):
    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, "constant", self.value)

    def extra_repr(self) -> str:
        return settings(self, "padding", "value")


class _ZeroPadNd(_ConstantPadNd):
    def __init__(self, padding: Sizes) -> None:
        super().__init__(padding, 0.0)

    def extra_repr(self) -> str:
        return str(self.padding)


class ConstantPad1d(_ConstantPadNd):
    """Pads sequences with a value."""

    _axes = 1


class ConstantPad2d(_ConstantPadNd):
    """Pads images with a value."""

    _axes = 2


class ConstantPad3d(_ConstantPadNd):
    """Pads volumes with a value."""

    _axes = 3


class ZeroPad1d(_ZeroPadNd, ConstantPad1d):
    """Pads sequences with zeros."""


class ZeroPad2d(_ZeroPadNd, ConstantPad2d):
    """Pads images with zeros."""


class ZeroPad3d(_ZeroPadNd, ConstantPad3d):
    """Pads volumes with zeros."""


class ReflectionPad1d(_PadNd):
    """Pads sequences with a mirror image of the border."""

    _axes, _mode = 1, "reflect"


class ReflectionPad2d(_PadNd):
    """Pads images with a mirror image of the border."""

    _axes, _mode = 2, "reflect"


class ReflectionPad3d(_PadNd):
    """Pads volumes with a mirror image of the border."""

    _axes, _mode = 3, "reflect"


class ReplicationPad1d(_PadNd):
    """Pads sequences by repeating the edge."""

    _axes, _mode = 1, "replicate"


class ReplicationPad2d(_PadNd):
    """Pads images by repeating the edge."""

    _axes, _mode = 2, "replicate"


class ReplicationPad3d(_PadNd):
    """Pads volumes by repeating the edge."""

    _axes, _mode = 3, "replicate"


class CircularPad1d(_PadNd):
    """Pads sequences with the opposite border."""

    _axes, _mode = 1, "circular"


class CircularPad2d(_PadNd):
    """Pads images with the opposite border."""

    _axes, _mode = 2, "circular"


class CircularPad3d(_PadNd):
    """Pads volumes with the opposite border."""

    _axes, _mode = 3, "circular"

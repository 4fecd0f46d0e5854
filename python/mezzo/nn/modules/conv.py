"""Convolutions."""

from collections.abc import Callable
from typing import Any, ClassVar

from mezzo import _C
from mezzo._C import Tensor
from mezzo.nn import functional as F
from mezzo.nn.modules.module import Module
from mezzo.nn.modules.utils import Sizes, _ntuple, blank_parameter, joined, settings
from mezzo.nn.parameter import Parameter

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]

Tuple = tuple[int, ...]


class _ConvNd(Module):
    """What all convolution layers share. Sizes have an entry for each axis."""

    _axes: ClassVar[int]
    _convolve: ClassVar[Callable[..., Tensor]]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Tuple,
        stride: Tuple,
        padding: Tuple | str,
        dilation: Tuple,
        transposed: bool,
        output_padding: Tuple,
        groups: int,
        bias: bool,
        padding_mode: str,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        sizes = kernel_size, stride, padding, dilation, output_padding
        self._reversed_padding_repeated_twice = tuple(
            _C.nn.checked_border_padding(
                transposed, in_channels, out_channels, *sizes, groups, padding_mode
            )
        )
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.padding, self.dilation, self.output_padding = sizes
        self.transposed, self.padding_mode = transposed, padding_mode
        self.weight = Parameter(_C.nn.empty_convolution_weight(self._weight_shape(), device, dtype))
        self.register_parameter("bias", blank_parameter(out_channels, device, dtype, bias))
        self.reset_parameters()

    def _weight_shape(self) -> Tuple:
        whole, divided = (self.out_channels, self.in_channels)[:: -1 if self.transposed else 1]
        return whole, divided // self.groups, *self.kernel_size

    def reset_parameters(self) -> None:
        _C.nn.reset_affine_layer(self.weight, self.bias)

    def extra_repr(self) -> str:
        zeros, ones = (0,) * len(self.kernel_size), (1,) * len(self.kernel_size)
        sizes = settings(
            self,
            "kernel_size",
            "stride",
            padding=zeros,
            dilation=ones,
            output_padding=zeros,
            groups=1,
        )
        bias = "bias=False" if self.bias is None else ""
        mode = settings(self, padding_mode="zeros")
        return joined(self.in_channels, self.out_channels, sizes, bias, mode)


def _per_axis(axes: int, *sizes: Any) -> list[Any]:
    def spread(size: Any) -> Any:
        values = _ntuple(axes)(size)
        return values * axes if len(values) == 1 else values

    return [size if isinstance(size, str) else spread(size) for size in sizes]


class _Conv(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        *sizes, none = _per_axis(self._axes, kernel_size, stride, padding, dilation, 0)
        arguments: Any = (*sizes, False, none, groups, bias, padding_mode, device, dtype)
        super().__init__(in_channels, out_channels, *arguments)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """The layer's work with other parameters, such as a normalised weight."""
        padding: Any = self.padding
        if self.padding_mode != "zeros":
            input = F.pad(input, self._reversed_padding_repeated_twice, self.padding_mode)
            padding = 0
        return self._convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class Conv1d(_Conv):
    """A convolution of sequences, with learnt filters."""

    _axes, _convolve = 1, staticmethod(F.conv1d)


class Conv2d(_Conv):
    """A convolution of images, with learnt filters."""

    _axes, _convolve = 2, staticmethod(F.conv2d)


class Conv3d(_Conv):
    """A convolution of volumes, with learnt filters."""

    _axes, _convolve = 3, staticmethod(F.conv3d)


class _ConvTransposeNd(_ConvNd):
    def _output_padding(
        self,
        input: Tensor,
        output_size: Any,
        stride: Any,
        padding: Any,
        kernel_size: Any,
        num_spatial_dims: int,
        dilation: Any = None,
    ) -> Tuple:
        """That which gives `output_size`, a spatial or a whole size."""
        if output_size is None:
            return self.output_padding
        return _C.nn.output_padding_for(
            input.shape, output_size, num_spatial_dims, kernel_size, stride, padding, dilation or 1
        )


class _ConvTranspose(_ConvTransposeNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        given = kernel_size, stride, padding, dilation, output_padding
        *sizes, extra = _per_axis(self._axes, *given)
        arguments: Any = (*sizes, True, extra, groups, bias, padding_mode, device, dtype)
        super().__init__(in_channels, out_channels, *arguments)

    def forward(self, input: Tensor, output_size: Any = None) -> Tensor:
        stride, padding, dilation = self.stride, self.padding, self.dilation
        extra = self._output_padding(
            input, output_size, stride, padding, self.kernel_size, self._axes, dilation
        )
        return self._convolve(
            input, self.weight, self.bias, stride, padding, extra, self.groups, dilation
        )


class ConvTranspose1d(_ConvTranspose):
    """The transpose of Conv1d, which upsamples by its stride."""

    _axes, _convolve = 1, staticmethod(F.conv_transpose1d)


class ConvTranspose2d(_ConvTranspose):
    """The transpose of Conv2d, which upsamples by its stride."""

    _axes, _convolve = 2, staticmethod(F.conv_transpose2d)


class ConvTranspose3d(_ConvTranspose):
    """The transpose of Conv3d, which upsamples by its stride."""

    _axes, _convolve = 3, staticmethod(F.conv_transpose3d)

"""Layers that take the size of their input from their first call, or from a state dictionary."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

from mezzo import _C
from mezzo._C import Tensor
from mezzo.nn.modules import batchnorm, conv, instancenorm
from mezzo.nn.modules.linear import Linear
from mezzo.nn.modules.module import Module
from mezzo.nn.parameter import UninitializedBuffer, UninitializedParameter, is_lazy

__all__ = [
    "LazyBatchNorm1d",
    "LazyBatchNorm2d",
    "LazyBatchNorm3d",
    "LazyConv1d",
    "LazyConv2d",
    "LazyConv3d",
    "LazyConvTranspose1d",
    "LazyConvTranspose2d",
    "LazyConvTranspose3d",
    "LazyInstanceNorm1d",
    "LazyInstanceNorm2d",
    "LazyInstanceNorm3d",
    "LazyLinear",
]

_Mixin = Module if TYPE_CHECKING else object


def _on_first_call(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    module.initialize_parameters(*args, **kwargs)
    if module.has_uninitialized_params():
        raise RuntimeError(
            f"{module._get_name()}: initialize_parameters left a tensor without shape"
        )
    for name in ("_initialize_hook", "_load_hook"):
        vars(module).pop(name).remove()
    if module.cls_to_become is not None:
        module.__class__ = module.cls_to_become


def _on_load(module: Any, state: dict[str, Any], prefix: str, *others: Any) -> None:
    for name, own in module._lazy_tensors().items():
        if isinstance(value := state.get(prefix + name), Tensor) and not is_lazy(value):
            module._materialize(own, value.shape)


class LazyModuleMixin(_Mixin):  # type: ignore[misc, valid-type, unused-ignore]
    """Goes before a module class among the bases. A subclass defines `initialize_parameters`."""

    cls_to_become: ClassVar[type | None] = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._load_hook = self.register_load_state_dict_pre_hook(_on_load)
        self._initialize_hook = self.register_forward_pre_hook(_on_first_call, with_kwargs=True)

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        """Gets the first call's arguments, and materializes the tensors."""
        raise NotImplementedError(f"{type(self).__name__} must define initialize_parameters")

    def _lazy_tensors(self) -> dict[str, Any]:
        return {name: x for name, x in (self._parameters | self._buffers).items() if is_lazy(x)}

    def has_uninitialized_params(self) -> bool:
        return bool(self._lazy_tensors())

    def _materialize(self, own: Any, shape: tuple[int, ...]) -> None:
        own.materialize(shape)

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name, x in self._lazy_tensors().items():
            if prefix + name in destination:
                destination[prefix + name] = x

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        lazy = {name: x for name, x in self._buffers.items() if is_lazy(x)}
        super()._apply(fn, recurse)
        for name, buffer in lazy.items():
            buffer.data, self._buffers[name] = self._buffers[name].detach(), buffer
        return self


class _LazyLayer(LazyModuleMixin):
    """A layer that was constructed for 0 input features, whose tensors now wait for a shape."""

    def _make_lazy(self) -> None:
        for name, x in list(self._parameters.items()):
            if x is not None:
                setattr(self, name, UninitializedParameter(device=x.device, dtype=x.dtype))
        for name, x in list(self._buffers.items()):
            if x is not None and x.ndim > 0:
                setattr(self, name, UninitializedBuffer(device=x.device, dtype=x.dtype))

    def _shapes_for(self, input: Tensor) -> dict[str, tuple[int, ...]]:
        """Notes the size of the input, and returns the shape of each tensor."""
        raise NotImplementedError

    def initialize_parameters(self, input: Tensor, *args: Any, **kwargs: Any) -> None:
        shapes, lazy = self._shapes_for(input), self._lazy_tensors()
        for name, x in lazy.items():
            self._materialize(x, shapes[name])
        if lazy:
            self.reset_parameters()

    def reset_parameters(self) -> None:
        if "_initialize_hook" in vars(self) and not self.has_uninitialized_params():
            super().reset_parameters()


class LazyLinear(_LazyLayer, Linear):
    """A Linear without `in_features`."""

    cls_to_become = Linear

    def __init__(
        self, out_features: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__(0, out_features, bias, device, dtype)
        self._make_lazy()

    def _shapes_for(self, input: Tensor) -> dict[str, tuple[int, ...]]:
        self.in_features = input.shape[-1]
        return {"weight": (self.out_features, self.in_features), "bias": (self.out_features,)}


class _LazyConvNd(_LazyLayer):
    def _shapes_for(self, input: Tensor) -> dict[str, tuple[int, ...]]:
        self.in_channels = input.shape[-1 - len(self.kernel_size)]
        if self.in_channels % self.groups:
            raise ValueError(f"{self.groups} groups do not divide {self.in_channels} channels")
        return {"weight": self._weight_shape(), "bias": (self.out_channels,)}

    def _materialize(self, own: Any, shape: tuple[int, ...]) -> None:
        own.materialize(shape)
        if own.ndim > 1:
            own.data = _C.nn.empty_convolution_weight(shape, own.device, own.dtype)


class _LazyConv(_LazyConvNd):
    def __init__(
        self,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        sizes = kernel_size, stride, padding, dilation
        super().__init__(0, out_channels, *sizes, groups, bias, padding_mode, device, dtype)
        self._make_lazy()


class _LazyConvTranspose(_LazyConvNd):
    def __init__(
        self,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Any = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        options = kernel_size, stride, padding, output_padding, groups, bias, dilation
        super().__init__(0, out_channels, *options, padding_mode, device, dtype)
        self._make_lazy()


class _LazyNorm(_LazyLayer):
    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(0, eps, momentum, affine, track_running_stats, device, dtype)
        self._make_lazy()

    def _shapes_for(self, input: Tensor) -> dict[str, tuple[int, ...]]:
        is_instances = isinstance(self, instancenorm._InstanceNorm)
        self.num_features = input.shape[-self._ranks[0] if is_instances else 1]
        return dict.fromkeys(self._lazy_tensors(), (self.num_features,))


class LazyConv1d(_LazyConv, conv.Conv1d):
    """A Conv1d without `in_channels`."""

    cls_to_become = conv.Conv1d


class LazyConv2d(_LazyConv, conv.Conv2d):
    """A Conv2d without `in_channels`."""

    cls_to_become = conv.Conv2d


class LazyConv3d(_LazyConv, conv.Conv3d):
    """A Conv3d without `in_channels`."""

    cls_to_become = conv.Conv3d


class LazyConvTranspose1d(_LazyConvTranspose, conv.ConvTranspose1d):
    """A ConvTranspose1d without `in_channels`."""

    cls_to_become = conv.ConvTranspose1d


class LazyConvTranspose2d(_LazyConvTranspose, conv.ConvTranspose2d):
    """A ConvTranspose2d without `in_channels`."""

    cls_to_become = conv.ConvTranspose2d


class LazyConvTranspose3d(_LazyConvTranspose, conv.ConvTranspose3d):
    """A ConvTranspose3d without `in_channels`."""

    cls_to_become = conv.ConvTranspose3d


class LazyBatchNorm1d(_LazyNorm, batchnorm.BatchNorm1d):
    """A BatchNorm1d without `num_features`."""

    cls_to_become = batchnorm.BatchNorm1d


class LazyBatchNorm2d(_LazyNorm, batchnorm.BatchNorm2d):
    """A BatchNorm2d without `num_features`."""

    cls_to_become = batchnorm.BatchNorm2d


class LazyBatchNorm3d(_LazyNorm, batchnorm.BatchNorm3d):
    """A BatchNorm3d without `num_features`."""

    cls_to_become = batchnorm.BatchNorm3d


class LazyInstanceNorm1d(_LazyNorm, instancenorm.InstanceNorm1d):
    """An InstanceNorm1d without `num_features`."""

    cls_to_become = instancenorm.InstanceNorm1d


class LazyInstanceNorm2d(_LazyNorm, instancenorm.InstanceNorm2d):
    """An InstanceNorm2d without `num_features`."""

    cls_to_become = instancenorm.InstanceNorm2d


class LazyInstanceNorm3d(_LazyNorm, instancenorm.InstanceNorm3d):
    """An InstanceNorm3d without `num_features`."""

    cls_to_become = instancenorm.InstanceNorm3d

"""What libraries import or name, but Mezzo cannot do. Each raises when it is used."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

import mezzo
from mezzo.compat.surface import member_of, provide, refuse


class LackingDType:
    """It can be a key in a library's table of dtypes, but no tensor has it."""

    def __init__(self, name: str, itemsize: int) -> None:
        self.name, self.itemsize = name, itemsize
        self.is_floating_point = name.startswith("float")
        self.is_complex = name.startswith("complex")

    def __str__(self) -> str:
        return f"torch.{self.name}"

    def __repr__(self) -> str:
        """An op that is given one quotes this in its error."""
        return f"<{self}, which Mezzo does not support>"


_SIZES = {
    "uint16": 2, "uint32": 4, "uint64": 8, "complex32": 4, "complex64": 8, "complex128": 16,
    "float8_e4m3fnuz": 1, "float8_e5m2fnuz": 1, "float8_e8m0fnu": 1, "qint8": 1, "quint8": 1,
}  # fmt: skip
_dtypes = {name: LackingDType(name, size) for name, size in _SIZES.items()}
provide("torch", **_dtypes)
provide("torch", cfloat=_dtypes["complex64"], cdouble=_dtypes["complex128"])

_LARGEST = {"float8_e4m3fnuz": 240.0, "float8_e5m2fnuz": 57344.0}


@member_of("torch")
def finfo(type: Any = None) -> Any:
    if isinstance(type, LackingDType) and type.name in _LARGEST:
        return SimpleNamespace(bits=8, max=_LARGEST[type.name], min=-_LARGEST[type.name])
    return mezzo.finfo(mezzo.float64 if type is float else type)


@member_of("torch")
def iinfo(type: Any) -> Any:
    if isinstance(type, LackingDType):
        return np.iinfo(type.name)
    return mezzo.iinfo(mezzo.int64 if type is int else type)


refuse("torch.jit", "TorchScript", "RecursiveScriptModule ScriptFunction ScriptModule")
refuse("torch.jit", "TorchScript", "freeze load save trace trace_module")
refuse("torch", "TorchScript", "PyTorchFileReader ScriptModule TensorType")
refuse("torch._C", "TorchScript", "Graph Value")
provide("torch.jit", TracerWarning=type("TracerWarning", (Warning,), {}))
refuse("torch.utils.data.datapipes.iter.combinatorics", "data pipes", "ShufflerIterDataPipe")
refuse("torch.export", "torch.export", "ExportedProgram export load save")
provide("torch.export", Dim=mezzo.onnx.Dim)

_FX = "symbolic tracing"
refuse("torch.fx", _FX, "Graph GraphModule Interpreter Node Proxy Tracer symbolic_trace")
refuse("torch", _FX, "SymBool SymFloat SymInt")
refuse("torch.fx.node", _FX, "Argument Node Target")
refuse("torch.fx.proxy", _FX, "Proxy")
refuse("torch.fx.graph_module", _FX, "_CodeOnlyModule _copy_attr")
provide("torch.fx.graph_module", _USER_PRESERVED_ATTRIBUTES_KEY="_user_preserved_attributes")

refuse(
    "torch._dynamo._trace_wrapped_higher_order_op",
    "masks that are made element by element",
    "TransformGetItemToIndex",
)
refuse("torch._higher_order_ops.associative_scan", "compiled scans", "associative_scan")
refuse("torch.autograd.graph", "hooks on saved tensors", "save_on_cpu saved_tensors_hooks")
refuse(
    "torch.nn.attention.flex_attention",
    "flex attention",
    "AuxRequest BlockMask create_block_mask flex_attention",
)
provide("torch.nn.attention.flex_attention", _DEFAULT_SPARSE_BLOCK_SIZE=128)

refuse(
    "torch.fft",
    "Fourier transforms",
    "fft fft2 fftn fftshift ifft ifft2 ifftn ifftshift irfft irfft2 irfftn rfft rfft2 rfftn",
)
refuse("torch.ao.quantization", "quantized tensors", "DeQuantStub QuantStub quantize_dynamic")
refuse("torch.overrides", "modes that see every op", "TorchFunctionMode")
refuse("torch.autograd.profiler", "lists of events; use a profile's own", "EventList")
refuse("torch._tensor_str", "the steps of printing on their own", "PRINT_OPTS _tensor_str")
refuse("torch.nested", "nested tensors", "as_nested_tensor nested_tensor")
refuse(
    "torch.nn", "this layer", "AdaptiveLogSoftmaxWithLoss FractionalMaxPool2d FractionalMaxPool3d"
)
refuse("torch.optim", "this optimizer", "ASGD Rprop SparseAdam")
for _module in ("torch.nn.parallel", "torch.nn.parallel.scatter_gather"):
    refuse(_module, "the steps of DataParallel on their own", "gather scatter")
refuse("torch.utils.cpp_extension", "PyTorch's C++ extensions", "load load_inline")
refuse("torch.cuda", "graphs made by hand; it makes its own", "CUDAGraph graph")


# These only describe a placement, which libraries do as they are imported.
@member_of("torch.distributed.tensor", "torch.distributed.tensor.placement_types")
@dataclass(frozen=True)
class Replicate:
    pass


@member_of("torch.distributed.tensor", "torch.distributed.tensor.placement_types")
@dataclass(frozen=True)
class Shard:
    dim: int


@member_of("torch.distributed.tensor", "torch.distributed.tensor.placement_types")
@dataclass(frozen=True)
class Partial:
    reduce_op: str = "sum"


_SHARDS = "sharded tensors"
refuse("torch.distributed", _SHARDS, "init_device_mesh")
refuse("torch.distributed.device_mesh", _SHARDS, "DeviceMesh init_device_mesh")
refuse("torch.distributed.tensor", _SHARDS, "DTensor distribute_tensor")
refuse("torch.distributed.tensor.placement_types", _SHARDS, "_StridedShard")
refuse("torch.distributed.tensor._utils", _SHARDS, "compute_local_shape_and_global_offset")
refuse(
    "torch.distributed._functional_collectives", _SHARDS, "all_to_all_single_autograd wait_tensor"
)
refuse("torch.distributed.fsdp.fully_sharded_data_parallel", "FSDP", "FullyShardedDataParallel")
refuse("torch.distributed.fsdp", "this form of FSDP", "CPUOffloadPolicy FullyShardedDataParallel")
refuse("torch.distributed.fsdp", "this form of FSDP", "CPUOffload ShardingStrategy")
refuse("torch.distributed.fsdp.wrap", "this form of FSDP", "transformer_auto_wrap_policy")
refuse("torch.distributed.rpc", "remote calls", "init_rpc rpc_async rpc_sync")
refuse("torch.distributed", "stores of keys and values", "FileStore Store TCPStore")

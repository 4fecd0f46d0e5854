"""What speaks to PyTorch's compilers. Code always runs as the Python that it is written in."""

import contextlib
import typing
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from mezzo import compile, onnx
from mezzo._capture.compiled import OptimizedModule
from mezzo.compat.surface import answer, member_of, provide, provide_from

_no, _ignored = answer(False), answer(None)


def _unchanged(target: Any = None, *args: Any, **options: Any) -> Any:
    """A decorator, which may also be called with options alone."""
    return target if callable(target) or isinstance(target, property) else _unchanged


def _first(value: Any, *args: Any, **options: Any) -> Any:
    return value


@contextlib.contextmanager
def _any_region(*args: Any, **options: Any) -> Iterator[None]:
    yield


def _each(value: Callable[..., Any], names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), value)


class _BroadcastingList:
    def __class_getitem__(cls, item: Any) -> Any:
        return item | list[item]


def _is_instance(obj: Any, target_type: Any) -> bool:
    """Also looks inside lists, tuples and dictionaries whose annotation gives their contents."""
    origin, parts = typing.get_origin(target_type), typing.get_args(target_type)
    if origin not in (list, tuple, dict):
        return any(_is_instance(obj, x) for x in parts) if parts else isinstance(obj, target_type)
    if not isinstance(obj, origin):
        return False
    if origin is dict:
        return all(_is_instance(item, tuple[parts]) for item in obj.items())  # type: ignore[valid-type]
    kinds = parts if origin is tuple and parts[-1] is not ... else parts[:1] * len(obj)
    return len(kinds) == len(obj) and all(map(_is_instance, obj, kinds))


provide(
    "torch.jit",
    **_each(_unchanged, "export ignore interface script script_if_tracing script_method unused"),
    **_each(_unchanged, "_overload _overload_method _script_if_tracing"),
    is_scripting=_no,
    # Libraries then keep from reading values, which would fix a graph to its example.
    is_tracing=onnx.is_in_onnx_export,
    **_each(_ignored, "enable_onednn_fusion set_fusion_strategy"),
    **_each(_any_region, "fuser optimized_execution"),
    annotate=lambda the_type, the_value: the_value,
    Attribute=_first,
    Final=typing.Final,
    isinstance=_is_instance,
)
provide_from("torch.jit.annotations", typing, "Any Dict List Optional Tuple Union")
provide("torch.jit.annotations", **{f"BroadcastingList{n}": _BroadcastingList for n in (1, 2, 3)})
provide("torch.fx", wrap=_first)
provide("torch.onnx", register_custom_op_symbolic=_ignored)
provide("torch.onnx.symbolic_helper", parse_args=answer(_unchanged))
provide("torch.onnx.symbolic_opset11")
provide("torch.onnx.operators")

for _module in ("torch.compiler", "torch._dynamo"):
    provide(
        _module,
        **_each(_unchanged, "allow_in_graph assume_constant_result disable"),
        **_each(_no, "is_compiling is_dynamo_compiling is_exporting"),
        reset=_ignored,
    )
provide(
    "torch.compiler", compile=compile, cudagraph_mark_step_begin=_ignored, set_stance=_any_region
)
provide(
    "torch._dynamo",
    **_each(_ignored, "graph_break mark_dynamic mark_static mark_static_address"),
    maybe_mark_dynamic=_ignored,
)
for _module in ("torch._dynamo", "torch._dynamo.eval_frame"):
    provide(_module, OptimizedModule=OptimizedModule)
provide("torch._dynamo.config", cache_size_limit=8, recompile_limit=8, suppress_errors=False)
provide("torch._dynamo.utils", is_compile_supported=_no)
provide("torch._inductor.config", triton=SimpleNamespace(), coordinate_descent_tuning=False)
provide(
    "torch._C",
    **_each(_ignored, "_get_tracing_state _log_api_usage_once _jit_set_nvfuser_enabled"),
    **_each(_ignored, "_jit_set_profiling_executor _jit_set_profiling_mode"),
    **_each(_ignored, "_jit_override_can_fuse_on_cpu _jit_override_can_fuse_on_gpu"),
    _jit_set_texpr_fuser_enabled=_ignored,
)


# Mezzo chooses the kernel of an attention itself.
@member_of("torch.nn.attention")
class SDPBackend:
    MATH, FLASH_ATTENTION, EFFICIENT_ATTENTION, CUDNN_ATTENTION = range(4)


provide("torch.nn.attention", sdpa_kernel=_any_region)
provide(
    "torch.backends.cuda",
    **_each(_ignored, "enable_cudnn_sdp enable_flash_sdp enable_math_sdp enable_mem_efficient_sdp"),
    **_each(answer(True), "flash_sdp_enabled math_sdp_enabled mem_efficient_sdp_enabled"),
    sdp_kernel=_any_region,
)
provide("torch.backends.opt_einsum", is_available=_no, enabled=False, strategy=None)
provide("torch.backends.mha", get_fastpath_enabled=_no, set_fastpath_enabled=_ignored)
provide("torch.distributed.elastic.multiprocessing.errors", record=_first)
provide("torch", sym_float=float, sym_int=int, sym_max=max, sym_min=min)
provide(
    "torch",
    get_num_interop_threads=answer(1),
    set_flush_denormal=_no,
    set_num_interop_threads=_ignored,
)

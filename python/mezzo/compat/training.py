"""Where else PyTorch keeps what Mezzo has, and helpers around autograd, optimizers and data."""

import contextlib
import datetime
import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import mezzo
from mezzo import _C, Tensor, amp, cuda, distributions, linalg, nn, optim
from mezzo._support import warn
from mezzo.compat import pytree
from mezzo.compat.surface import answer, member_of, provide, provide_from
from mezzo.distributed import fsdp
from mezzo.utils.data import collate, dataloader, workers


@member_of("torch.amp", "torch.amp.autocast_mode")
def is_autocast_available(device_type: str) -> bool:
    return device_type in ("cpu", "cuda")


provide(
    "torch",
    get_autocast_cpu_dtype=lambda: amp.get_autocast_dtype("cpu"),
    get_autocast_gpu_dtype=lambda: amp.get_autocast_dtype("cuda"),
    get_deterministic_debug_mode=lambda: 2 * mezzo.are_deterministic_algorithms_enabled(),
    is_autocast_enabled=lambda device_type="cuda": (
        is_autocast_available(device_type) and amp.is_autocast_enabled(device_type)
    ),
    is_autocast_cpu_enabled=lambda: amp.is_autocast_enabled("cpu"),
    set_deterministic_debug_mode=lambda mode: mezzo.use_deterministic_algorithms(
        mode not in (0, "default")
    ),
    is_anomaly_enabled=answer(False),
    is_autocast_cache_enabled=answer(True),
    is_deterministic_algorithms_warn_only_enabled=answer(False),
    is_inference_mode_enabled=answer(False),
    # The 16-bit copies of weights are always up to date.
    clear_autocast_cache=answer(None),
)
provide_from("torch.autograd.grad_mode", mezzo, "enable_grad inference_mode no_grad")
provide("torch.profiler", kineto_available=answer(True))
provide("torch.autograd.variable", Variable=mezzo.autograd.Variable)
provide("torch.random", default_generator=mezzo.default_generator)
provide("torch.nn.modules.module", _EXTRA_STATE_KEY_SUFFIX="_extra_state")
provide_from("torch.nn.utils.clip_grad", nn.utils, "clip_grad_norm_ clip_grad_value_")
for _name in ("Bernoulli", "Beta", "Categorical", "Dirichlet", "Independent", "Normal", "Uniform"):
    provide_from(f"torch.distributions.{_name.lower()}", distributions, _name)
for _name in ("Adadelta", "Adagrad", "Adam", "Adamax", "AdamW", "NAdam", "RAdam", "RMSprop", "SGD"):
    provide_from(f"torch.optim.{_name.lower()}", optim, _name)


provide(
    "torch.nn.modules.utils",
    _reverse_repeat_tuple=lambda t, n: sum(((x,) * n for x in t[::-1]), ()),
)
provide(
    "torch.nn.init", _no_grad_normal_=nn.init.normal_, _no_grad_trunc_normal_=nn.init.trunc_normal_
)
for _name in ("any", "1", "2", "3", "4", "6", "any_opt", "2_opt", "3_opt"):
    provide("torch.nn.common_types", **{f"_size_{_name}_t": int | tuple[int, ...]})


@member_of("torch.distributed")
class Backend(str):
    GLOO, MPI, NCCL = "gloo", "mpi", "nccl"


provide_from(
    "torch.distributed._composable.fsdp", fsdp, "FSDPModule MixedPrecisionPolicy fully_shard"
)
provide("torch.distributed", reduce_op=_C.ReduceOp, is_mpi_available=answer(False))
provide("torch.distributed.constants", default_pg_timeout=datetime.timedelta(minutes=30))
provide("torch.distributed", is_torchelastic_launched=lambda: "TORCHELASTIC_RUN_ID" in os.environ)
_reduce_op: Any = _C.ReduceOp
_reduce_op.RedOpType = _C.ReduceOp
# Libraries list these. A collective that is given one quotes it in its error.
for _name in ("BAND", "BOR", "BXOR"):
    setattr(_reduce_op, _name, f"ReduceOp.{_name}, which Mezzo does not support")


@member_of("torch.autograd")
def set_detect_anomaly(mode: bool = True, check_nan: bool = True) -> Any:
    if mode:
        warn("Mezzo does not detect anomalies; mezzo.amp.find_overflow names the first bad op")
    return contextlib.nullcontext()


provide("torch", set_anomaly_enabled=set_detect_anomaly)
provide("torch.autograd", detect_anomaly=lambda check_nan=True: set_detect_anomaly())


@member_of("torch.random")
@contextlib.contextmanager
def fork_rng(devices: Any = None, enabled: bool = True, **hints: Any) -> Iterator[None]:
    gpus = range(cuda.device_count()) if devices is None else devices
    states = {x: _C.default_generator(x).get_state() for x in ("cpu", *gpus) if enabled}
    try:
        yield
    finally:
        for device, state in states.items():
            _C.default_generator(device).set_state(state)


@member_of("torch.utils.checkpoint")
def get_device_states(*args: Any) -> tuple[list[int], list[Tensor]]:
    tensors = (x for x in pytree.tree_leaves(args) if isinstance(x, Tensor))
    gpus = [x.get_device() for x in tensors if x.is_cuda]
    return gpus, [cuda.get_rng_state(gpu) for gpu in gpus]


@member_of("torch.utils.checkpoint")
def set_device_states(devices: list[int], states: list[Tensor], *, device_type: Any = None) -> None:
    for gpu, state in zip(devices, states, strict=True):
        cuda.set_rng_state(state, gpu)


@member_of("torch.utils.checkpoint")
def detach_variable(inputs: tuple[Any, ...]) -> Any:
    return pytree.tree_map_only(
        Tensor, lambda x: x.detach().requires_grad_(x.requires_grad), inputs
    )


@member_of("torch.utils._foreach_utils")
def _group_tensors_by_device_and_dtype(tensorlistlist: Any, with_indices: bool = False) -> Any:
    """Groups the entries of all the lists as those of the first fall. An empty list stays so."""
    groups: dict[Any, list[int]] = {}
    for index, x in enumerate(tensorlistlist[0]):
        groups.setdefault((x.device, x.dtype), []).append(index)
    return {
        key: ([xs and [xs[i] for i in found] for xs in tensorlistlist], found * with_indices)
        for key, found in groups.items()
    }


@member_of("torch.optim.optimizer")
def _use_grad_for_differentiable(func: Callable[..., Any]) -> Callable[..., Any]:
    def step(self: Any, *args: Any, **kwargs: Any) -> Any:
        with mezzo.set_grad_enabled(self.defaults["differentiable"]):
            return func(self, *args, **kwargs)

    return step


provide("torch.optim.optimizer", _default_to_fused_or_foreach=answer((False, False)))


@member_of("torch.nn.utils")
def get_total_norm(
    tensors: Any, norm_type: float = 2.0, error_if_nonfinite: bool = False, foreach: Any = None
) -> Tensor:
    listed = [tensors] if isinstance(tensors, Tensor) else tensors
    norms = [linalg.vector_norm(x.detach(), float(norm_type)) for x in listed]
    total = linalg.vector_norm(mezzo.stack(norms or [mezzo.zeros(())]), float(norm_type))
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError(f"get_total_norm: the norm is {total.item()}")
    return total


@member_of("torch.nn.utils")
def clip_grads_with_norm_(
    parameters: Any, max_norm: float, total_norm: Tensor, foreach: Any = None
) -> None:
    with mezzo.no_grad():
        factor = (max_norm / (total_norm + 1e-6)).clamp(max=1.0)
        for x in [parameters] if isinstance(parameters, Tensor) else parameters:
            if x.grad is not None:
                x.grad.mul_(factor)


@member_of("torch.utils.data._utils.collate")
def collate_tensor_fn(batch: Any, *, collate_fn_map: Any = None) -> Tensor:
    stacked: Tensor = sys.modules["torch"].stack(list(batch))  # That one keeps a subclass.
    return stacked


provide_from(
    "torch.utils.data._utils.collate",
    collate,
    "default_collate default_collate_fn_map default_convert",
)
provide("torch.utils.data._utils.collate", np_str_obj_array_pattern=re.compile("[SaUO]"))
provide("torch.utils.data._utils.worker", get_worker_info=workers.get_worker_info)
provide(
    "torch.utils.data.dataloader",
    default_collate=collate.default_collate,
    _BaseDataLoaderIter=dataloader._Batches,
    _MultiProcessingDataLoaderIter=dataloader._Prefetched,
)

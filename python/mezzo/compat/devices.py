"""`torch.accelerator`, `torch.backends`, the rest of `torch.cuda`, and PyTorch's version."""

import contextlib
import functools
import importlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import mezzo
from mezzo import _C, Tensor, amp, backends, cuda
from mezzo._libraries import loaded_versions
from mezzo.compat.surface import NAMES, TORCH_VERSION, answer, member_of, provide, provide_from

_no = answer(False)
_RANDOM_NAMES = "get_rng_state_all initial_seed manual_seed set_rng_state_all"


def _numbers(version: Any) -> tuple[int, ...]:
    parts = version if isinstance(version, tuple) else re.findall(r"\d+", str(version))
    return (*map(int, parts), 0, 0, 0)[:3]


@member_of("torch.torch_version")
class TorchVersion(str):
    """A string that is ordered as a version, so that "2.11" comes after "2.8"."""

    def __lt__(self, other: Any) -> bool:
        return _numbers(self) < _numbers(other)

    def __le__(self, other: Any) -> bool:
        return _numbers(self) <= _numbers(other)

    def __gt__(self, other: Any) -> bool:
        return _numbers(self) > _numbers(other)

    def __ge__(self, other: Any) -> bool:
        return _numbers(self) >= _numbers(other)


def _loaded(library: str) -> tuple[int, ...] | None:
    versions = loaded_versions() if cuda.is_available() else {}
    return next((_numbers(v) for name, v in versions.items() if library in name.lower()), None)


def _cuda_version(module: object) -> str | None:
    return (found := _loaded("nvrtc")) and f"{found[0]}.{found[1]}"  # type: ignore[return-value]


provide("torch", __version__=TorchVersion(TORCH_VERSION), torch=property(lambda module: module))
provide("torch.__config__", show=lambda: f"Mezzo {mezzo.__version__}, built with USE_MKL=OFF")
provide(
    "torch.version",
    __version__=TORCH_VERSION,
    cuda=property(_cuda_version),
    debug=False,
    hip=None,
    xpu=None,
)


@member_of("torch.cuda")
def set_rng_state_all(new_states: list[Tensor]) -> None:
    for index, state in enumerate(new_states):
        cuda.set_rng_state(state, index)


def _if_gpu(function: Callable[..., Any], otherwise: Any = None) -> Callable[..., Any]:
    """Scripts call these on any machine."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs) if cuda.is_available() else otherwise

    return call


_COUNTS = {
    "allocated_bytes.all.current": cuda.memory_allocated,
    "allocated_bytes.all.peak": cuda.max_memory_allocated,
    "reserved_bytes.all.current": cuda.memory_reserved,
    "reserved_bytes.all.peak": cuda.max_memory_reserved,
}
provide("torch.cuda", **{count.__name__: _if_gpu(count, 0) for count in _COUNTS.values()})


@member_of("torch.cuda")
def memory_stats(device: Any = None) -> dict[str, int]:
    return {name: count(device) for name, count in _COUNTS.items() if cuda.is_available()}


@member_of("torch.cuda")
def memory_summary(device: Any = None, abbreviated: bool = False) -> str:
    return "\n".join(f"{name}: {size >> 20} MiB" for name, size in memory_stats(device).items())


provide(
    "torch.cuda",
    get_rng_state_all=lambda: [cuda.get_rng_state(i) for i in range(cuda.device_count())],
    is_bf16_supported=lambda including_emulation=True: cuda.is_bf16_supported(),
    # A captured step may read values, but then waits for the GPU. Libraries that ask do without.
    is_current_stream_capturing=lambda: _C.is_queueing() and cuda.is_available(),
    max_memory_cached=NAMES["torch.cuda"]["max_memory_reserved"],
    memory_cached=NAMES["torch.cuda"]["memory_reserved"],
    is_initialized=cuda.is_available,
    init=answer(None),
    initial_seed=lambda: _C.default_generator("cuda").initial_seed(),
    ipc_collect=answer(None),
    StreamContext=cuda.stream,
    manual_seed=_if_gpu(cuda.manual_seed),
    reset_max_memory_allocated=cuda.reset_peak_memory_stats,
)
provide_from("torch.cuda.amp.autocast_mode", cuda.amp, "autocast custom_bwd custom_fwd")
provide_from("torch.cuda.amp.grad_scaler", cuda.amp, "GradScaler")
provide_from("torch.cuda.random", cuda, "get_rng_state manual_seed_all set_rng_state")
provide("torch.cuda.random", **{x: NAMES["torch.cuda"][x] for x in _RANDOM_NAMES.split()})
provide("torch.cpu.amp", autocast=functools.partial(amp.autocast, "cpu"))
provide_from("torch", cuda, "Event Stream")


@member_of("torch")
def get_device_module(device: Any = None) -> Any:
    place = device or current_accelerator() or "cpu"
    return importlib.import_module(f"torch.{_C.device(place).type}")


provide("torch.backends.mkl", is_available=_no)
provide("torch.cpu", is_available=answer(True), synchronize=answer(None), device_count=answer(1))


@member_of("torch.accelerator")
def current_accelerator(check_available: bool = False) -> _C.device | None:
    return _C.device("cuda") if cuda.is_available() else None


provide_from(
    "torch.accelerator",
    cuda,
    "current_stream device_count empty_cache is_available max_memory_allocated memory_allocated "
    "max_memory_reserved memory_reserved reset_peak_memory_stats synchronize",
)
provide(
    "torch.accelerator",
    current_device_idx=cuda.current_device,
    current_device_index=cuda.current_device,
    device_index=cuda.device,
    set_device_idx=cuda.set_device,
    set_device_index=cuda.set_device,
)
provide("torch._C", _get_accelerator=lambda: current_accelerator() or _C.device("cpu"))
for _name in ("mps", "mtia", "xpu"):
    provide(f"torch.{_name}", is_available=_no, device_count=answer(0), manual_seed=answer(None))
    provide(f"torch.{_name}", empty_cache=answer(None))
provide("torch.xpu", manual_seed_all=answer(None), is_current_stream_capturing=_no)
provide("torch.backends.mps", is_available=_no, is_built=_no)
provide("torch.backends.mkldnn", is_available=_no, enabled=False)
provide("torch.backends.cpu", get_cpu_capability=answer("DEFAULT"))


def _switch(owner: object, name: str) -> property:
    return property(lambda _: getattr(owner, name), lambda _, on: setattr(owner, name, on))


def _precision(*owners: Any) -> property:
    """The newer spelling of `allow_tf32`."""

    def choose(_: object, precision: str) -> None:
        if precision not in ("ieee", "tf32", "none"):
            raise ValueError(f"fp32_precision must be 'ieee', 'tf32' or 'none', not {precision!r}")
        for owner in owners if precision != "none" else ():
            owner.allow_tf32 = precision == "tf32"

    return property(lambda _: "tf32" if all(x.allow_tf32 for x in owners) else "ieee", choose)


@member_of("torch.backends.cudnn")
@contextlib.contextmanager
def flags(*, deterministic: bool = False, allow_tf32: bool = True, **hints: Any) -> Iterator[None]:
    cudnn = backends.cudnn
    outer = cudnn.deterministic, cudnn.allow_tf32
    cudnn.deterministic, cudnn.allow_tf32 = deterministic, allow_tf32
    try:
        yield
    finally:
        cudnn.deterministic, cudnn.allow_tf32 = outer


provide(
    "torch.backends.cudnn",
    allow_tf32=_switch(backends.cudnn, "allow_tf32"),
    deterministic=_switch(backends.cudnn, "deterministic"),
    benchmark=False,
    enabled=True,
    is_available=cuda.is_available,
    version=backends.cudnn.version,
)
for _name in ("cudnn", "cudnn.conv", "cudnn.rnn"):
    provide(f"torch.backends.{_name}", fp32_precision=_precision(backends.cudnn))
provide("torch.backends.cuda", is_built=cuda.is_available)
provide(
    "torch.backends.cuda.matmul",
    allow_tf32=_switch(backends.cuda.matmul, "allow_tf32"),
    fp32_precision=_precision(backends.cuda.matmul),
)
provide("torch.backends", fp32_precision=_precision(backends.cuda.matmul, backends.cudnn))

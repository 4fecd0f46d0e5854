"""Checks and times a seeded sweep of convolutions, against autotuned PyTorch and Mezzo's own fp32.

A time is that of the output and both gradients on channels-last tensors, replayed as a CUDA graph.
PyTorch's own depthwise kernels want channels first, so there it gets the better of both layouts.
Exits with 1 if a result is wrong, or takes over 1.1 times as long as either peer's.

With --norms, each has a norm and an activation on either side, and its peer is the same captured
step without regions.

    python benchmarks/convolution_sweep.py [--norms] [--dtype float16] [--shard 0/4]
"""

import argparse
import math
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch

import mezzo

ALLOWED = 1.1
WIDTHS = (1, 2, 3, 4, 8, 12, 16, 18, 24, 32, 48, 64, 72, 100, 128, 256, 512)
KINDS = ("dense", "thin", "grouped", "depthwise", "transposed", "dense")

Step = Callable[[], Any]


@dataclass(frozen=True)
class Case:
    kind: str
    batch: int
    inputs: int
    outputs: int
    groups: int
    sizes: tuple[int, ...]
    kernel: int
    stride: int

    def __str__(self) -> str:
        return (
            f"{self.kind} {self.inputs}>{self.outputs}/{self.groups} k{self.kernel} s{self.stride} "
            f"{self.batch}x{'x'.join(map(str, self.sizes))}"
        )

    def weight_shape(self) -> tuple[int, ...]:
        first, second = (self.outputs, self.inputs)[:: -1 if self.kind == "transposed" else 1]
        return (first, second // self.groups, *[self.kernel] * len(self.sizes))

    def convolve(self, library: ModuleType, x: Any, weight: Any) -> Any:
        name = f"conv{'_transpose' * (self.kind == 'transposed')}{len(self.sizes)}d"
        options = {"stride": self.stride, "padding": (self.kernel - 1) // 2, "groups": self.groups}
        return getattr(library.nn.functional, name)(x, weight, **options)


def draw(kind: str, rng: random.Random) -> Case:
    axes, groups, batch = rng.choice((2, 3)), 1, rng.choice((1, 2, 3, 8))
    inputs, outputs = (rng.choice(WIDTHS[:8] if kind == "thin" else WIDTHS) for _ in "io")
    kernel, stride = rng.choice((1, 3, 3, 3, 5, 7)[: 10 - 2 * axes]), rng.choice((1, 1, 2))
    if kind == "grouped":
        groups = rng.choice((2, 4, 8, 32))
        inputs = groups * rng.choice([n for n in WIDTHS[1:] if groups * n <= 512])
        outputs = inputs * rng.choice((1, 1, 2) if inputs <= 256 else (1,))
    elif kind == "depthwise":
        inputs = outputs = groups = rng.choice(WIDTHS[2:])
        kernel = max(kernel, 3)
    elif kind == "transposed":
        kernel, stride = rng.choice((2, 3, 4)), 2
    # A few million elements in the larger volume.
    growth = stride**axes if kind == "transposed" else 1
    positions = rng.uniform(2e6, 12e6) / batch / max(inputs, outputs * growth)
    sizes = tuple(math.ceil(positions ** (1 / axes) * rng.uniform(0.7, 1.3)) for _ in range(axes))
    return Case(kind, batch, inputs, outputs, groups, sizes, kernel, stride)


def sweep(seed: int = 0, count: int = 60) -> list[Case]:
    rng = random.Random(seed)
    return [draw(KINDS[i % len(KINDS)], rng) for i in range(count)]


def all_passes(case: Case, library: ModuleType, tensors: list[Any]) -> Step:
    x, weight, seed = (
        tensors[0].detach().requires_grad_(),
        tensors[1].detach().requires_grad_(),
        tensors[2],
    )

    def step() -> tuple[Any, ...]:
        y = case.convolve(library, x, weight)
        return y.detach(), *library.autograd.grad(y, (x, weight), seed)

    return step


def replay_in_pytorch(step: Step) -> Step:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
        graph.capture_begin()
        step()
        graph.capture_end()
    stream.synchronize()
    return lambda: (graph.replay(), step)  # The step keeps the graph's inputs alive.


def replay_in_mezzo(step: Step) -> Step:
    def without_results() -> None:
        step()  # Returning them would copy them.

    captured = mezzo.capture(without_results, disable=["dead_code"])
    for _ in range(4):
        captured()
    return captured


def prepare(case: Case, dtype: torch.dtype) -> tuple[float, dict[str, Step]]:
    """The worst relative error of Mezzo's three results, and each contender, warmed up."""
    layout = torch.channels_last if len(case.sizes) == 2 else torch.channels_last_3d
    x, weight = (
        torch.randn(case.batch, case.inputs, *case.sizes, device="cuda"),
        torch.randn(case.weight_shape(), device="cuda"),
    )
    seed = torch.randn(case.convolve(torch, x.to("meta"), weight.to("meta")).shape, device="cuda")
    plain = [t.to(dtype) for t in (x, weight / weight[0].numel() ** 0.5, seed / 16)]
    last = [t.contiguous(memory_format=layout) for t in plain]
    ours = [mezzo.from_dlpack(t).clone() for t in last]

    step = all_passes(case, mezzo, ours)
    # TF32 holds 16-bit values exactly.
    expected = all_passes(case, torch, [t.float() for t in plain])()
    errors = [
        (torch.from_dlpack(a).float() - b).norm() / b.norm()
        for a, b in zip(step(), expected, strict=True)
    ]
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        steps = {
            "mezzo": replay_in_mezzo(step),
            "fp32": replay_in_mezzo(all_passes(case, mezzo, [t.float() for t in ours])),
            "pytorch": replay_in_pytorch(all_passes(case, torch, last)),
        }
        if case.kind == "depthwise":
            steps["pytorch, channels first"] = replay_in_pytorch(all_passes(case, torch, plain))
    return torch.stack(errors).max().item(), steps


def between_norms(case: Case, dtype: str, device: str = "cuda") -> Step:
    """The output of norm, activation, convolution, norm and activation, and two gradients."""
    functions, options = mezzo.nn.functional, {"dtype": getattr(mezzo, dtype), "device": device}
    pairs: list[tuple[Callable[[Any], Any], Callable[[Any], Any]]] = [
        (lambda x: functions.batch_norm(x, None, None, training=True), functions.relu),
        (functions.instance_norm, functions.leaky_relu),
        (lambda x: functions.group_norm(x, math.gcd(x.shape[1], 8)), functions.silu),
    ]
    norm, activation = random.Random(str(case)).choice(pairs)
    x = mezzo.randn(case.batch, *case.sizes, case.inputs, **options).movedim(-1, 1)
    weight = mezzo.randn(case.weight_shape(), **options) / math.prod(case.weight_shape()[1:]) ** 0.5
    seed = mezzo.randn_like(case.convolve(mezzo, x, weight)) / 16
    x, weight = x.requires_grad_(), weight.requires_grad_()

    def step() -> tuple[Any, ...]:
        y = activation(norm(case.convolve(mezzo, activation(norm(x)), weight)))
        return y.detach(), *mezzo.autograd.grad(y, (x, weight), seed)

    return step


def judge_between_norms(case: Case, dtype: str, device: str = "cuda") -> bool:
    step = between_norms(case, dtype, device)
    fused, unfused = mezzo.capture(step), mezzo.capture(step, disable=["form_regions"])
    for _ in range(4):
        results, expected = fused(), unfused()
    error = max(
        ((a.float() - b.float()).norm() / b.float().norm()).item()
        for a, b in zip(results, expected, strict=True)
    )
    ours, peer = microseconds(fused), microseconds(unfused)
    is_right = error < mezzo.finfo(getattr(mezzo, dtype)).eps
    verdict = "SLOW" * (ours > ALLOWED * peer) if is_right else "WRONG"
    print(
        f"{case!s:48} error {error:.0e} {ours:6.0f} us, {ours / peer:4.2f} of unfused {verdict}",
        flush=True,
    )
    return not verdict


def microseconds(step: Step) -> float:
    def each_of(calls: int) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            step()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) * 1e6 / calls

    calls = math.ceil(2000 / each_of(1))
    return min(each_of(calls) for _ in range(3))


def judge(case: Case, dtype: torch.dtype, error: float, steps: dict[str, Step]) -> bool:
    """Times the contenders, and prints a row."""
    times = {name: microseconds(step) for name, step in steps.items()}
    ours, fp32 = times.pop("mezzo"), times.pop("fp32")
    peer = min(times.values())
    verdict = (
        "WRONG"
        if not error < torch.finfo(dtype).eps
        else "SLOW" * (ours > ALLOWED * min(peer, fp32))
    )
    print(
        f"{case!s:48} error {error:.0e} {ours:6.0f} us, {ours / peer:4.2f} of PyTorch, "
        f"{ours / fp32:4.2f} of fp32 {verdict}",
        flush=True,
    )
    return not verdict


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--dtype", choices=("bfloat16", "float16"), default="bfloat16")
    parser.add_argument("--norms", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shard", default="0/1", help="i/n runs every nth case, from the ith")
    arguments = parser.parse_args()
    first, stride = map(int, arguments.shard.split("/"))
    dtype = getattr(torch, arguments.dtype)
    passed = [
        judge_between_norms(case, arguments.dtype)
        if arguments.norms
        else judge(case, dtype, *prepare(case, dtype))
        for case in sweep(arguments.seed)[first::stride]
    ]
    print(f"{sum(passed)} of {len(passed)} passed")
    raise SystemExit(not all(passed))


if __name__ == "__main__":
    main()

"""Each family of kernels, forward and backward, against float64 on the CPU."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import mezzo
import mezzo.nn.functional as F
from mezzo import _C, Tensor, nn
from mezzo.cli.self_test.report import expect_near, passes

_TOLERANCES = {mezzo.float32: 1e-4, mezzo.float16: 5e-3, mezzo.bfloat16: 4e-2}


@dataclass
class Case:
    name: str
    dtype: _C.dtype
    function: Callable[..., Tensor]
    shapes: Sequence[tuple[int, ...]]
    is_captured: bool = False


def _classes(x: Tensor, count: int) -> Tensor:
    return mezzo.arange(count, device=x.device) * 7 % x.size(-1)


def _recurrent(kind: Any, width: int) -> Callable[[Tensor], Tensor]:
    def run(x: Tensor) -> Tensor:
        mezzo.manual_seed(0)
        layers = kind(x.size(2), width, 2).to(x.dtype if x.element_size() > 2 else mezzo.float32)
        with mezzo.autocast(x.device.type, mezzo.bfloat16, enabled=x.dtype == mezzo.bfloat16):
            output: Tensor = layers.to(x.device)(x)[0]
        return output

    return run


def _block(x: Tensor, up: Tensor, down: Tensor) -> Tensor:
    hidden = F.gelu(F.linear(F.layer_norm(x, x.shape[-1:]), up / 8))
    return F.cross_entropy(F.linear(hidden, down / 16).float(), _classes(down.t(), len(x)))


def _cases() -> list[Case]:
    f32, f16, bf16 = _TOLERANCES
    attention = F.scaled_dot_product_attention
    causal = functools.partial(attention, is_causal=True, enable_gqa=True)
    return [
        Case("formulas and sums", f32, lambda x, y: (x.sin() * y).sum(0), [(999, 65), (65,)]),
        Case(
            "softmax and layer norm", f16, lambda x: F.layer_norm(x, (768,)).softmax(1), [(64, 768)]
        ),
        Case("GEMMs", f32, mezzo.matmul, [(3, 130, 77), (77, 50)]),
        Case("GEMMs", bf16, F.linear, [(256, 384), (520, 384), (520,)]),
        Case("attention, 128 tokens", bf16, attention, [(2, 2, 128, 64)] * 3),
        Case(
            "causal attention, 256 tokens", f16, causal, [(1, 4, 256, 64), *[(1, 2, 256, 64)] * 2]
        ),
        Case(
            "2d convolution",
            f16,
            functools.partial(F.conv2d, padding=1),
            [(4, 32, 14, 14), (32, 32, 3, 3)],
        ),
        Case(
            "3d convolution",
            bf16,
            functools.partial(F.conv3d, stride=2),
            [(2, 3, 7, 16, 16), (32, 3, 3, 3, 3)],
        ),
        Case(
            "depthwise convolution",
            bf16,
            functools.partial(F.conv2d, groups=32),
            [(2, 32, 15, 15), (32, 1, 5, 5)],
        ),
        Case(
            "pooling and batch norm",
            f32,
            lambda x: F.max_pool2d(F.batch_norm(x, None, None, training=True), 3, 2),
            [(4, 16, 17, 17)],
        ),
        Case("narrow GRU", bf16, _recurrent(nn.GRU, 32), [(6, 8, 32)]),
        Case("wide LSTM", bf16, _recurrent(nn.LSTM, 256), [(4, 8, 64)]),
        Case("embedding", f32, lambda table: F.embedding(_classes(table, 300), table), [(50, 40)]),
        Case("sorting and running sums", f32, lambda x: x.sort(1)[0].cumsum(1), [(5, 700)]),
        Case(
            "a captured block with its loss", bf16, _block, [(128, 64), (256, 64), (200, 256)], True
        ),
    ]


def _check(case: Case, device: str) -> str:
    def both_passes(*inputs: Tensor) -> list[Tensor]:
        leaves = [x.detach().requires_grad_() for x in inputs]
        result = case.function(*leaves)
        weights = (mezzo.arange(result.numel(), device=result.device) % 5 - 1).to(result.dtype)
        return [result.detach(), *mezzo.autograd.grad(result, leaves, weights.view(result.shape))]

    mezzo.manual_seed(0)
    inputs = [mezzo.randn(shape).to(case.dtype) for shape in case.shapes]
    expected = both_passes(*(x.double() for x in inputs))
    run: Callable[..., list[Tensor]] = (
        mezzo.capture(both_passes) if case.is_captured else both_passes
    )
    for _ in range(4 if case.is_captured else 1):
        actual = run(*(x.to(device) for x in inputs))
    return expect_near(actual, expected, _TOLERANCES[case.dtype])


def check_kernels(device: str) -> list[bool]:
    return [
        passes(
            f"{case.name}, {str(case.dtype).rpartition('.')[2]}",
            functools.partial(_check, case, device),
        )
        for case in _cases()
    ]

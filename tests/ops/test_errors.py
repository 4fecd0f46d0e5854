"""Bad input names its cause, and the process and the device carry on."""

import re

import pytest

import mezzo
import mezzo.nn.functional as F
from tests.support import wait_for


def case(work, message, kind=RuntimeError):
    return pytest.param(work, kind, message, id=message)


def run_lstm(z, input_shape, state_shape=None):
    state = (z(*state_shape), z(*state_shape)) if state_shape else None
    return mezzo.nn.LSTM(4, 6, device=z().device)(z(*input_shape), state)


# `z(*shape)` makes zeros on the device.
CASES = [
    case(lambda z: z(2, 3) + z(4), "add: shapes [2, 3] and [4] do not broadcast"),
    case(lambda z: z(3).add_(z(2, 3)), "add: a result of shape [2, 3] cannot be written in place"),
    case(lambda z: z(3).long().div_(2), "div: a float32 result cannot be written in place"),
    case(lambda z: z(1).expand(3).add_(1), "cannot write to an expanded tensor"),
    case(lambda z: z(2, 3) @ z(2, 3), "matmul: shapes [2, 3] and [2, 3] cannot be multiplied"),
    case(lambda z: z(2, 2) @ z(2, 2).half(), "but are float32 [2, 2] and float16 [2, 2]"),
    case(
        lambda z: F.linear(z(8, 3), z(5, 4)),
        "input [8, 3] has 3 features, but weight [5, 4] expects 4",
    ),
    case(
        lambda z: z(2, 3).view(4, -1), "view: shape [4, -1] does not fit a tensor of shape [2, 3]"
    ),
    case(lambda z: z(2, 3).sum(2), "sum: dimension 2 is out of range [-2, 1]", IndexError),
    case(lambda z: z(2, 3)[2], "select: index 2 is out of range for size 2", IndexError),
    case(
        lambda z: z(0, 3).amax(0), "amax: a reduced dimension of shape [0, 3] is empty", IndexError
    ),
    case(
        lambda z: mezzo.cat([z(2, 3), z(2, 4)]),
        "cat: shapes [2, 3] and [2, 4] differ outside dimension 0",
    ),
    case(lambda z: z(2).item(), "item: a tensor of shape [2] has 2 elements"),
    case(lambda z: z(-1), "shape [-1] has a negative size"),
    case(lambda z: z(*[1] * 13), "at most 12 dimensions"),
    case(lambda z: z(1 << 45), "out of memory on", mezzo.OutOfMemoryError),
    case(lambda z: z(1 << 40, 1 << 40), "out of memory: no device", mezzo.OutOfMemoryError),
    case(
        lambda z: F.embedding(z(2), z(10, 10)),
        "embedding: indices must be int64 or int32, but are float32",
    ),
    case(
        lambda z: F.embedding(z(2).long() - 1, z(10, 10)),
        "embedding: index -1 is out of range for size 10",
        IndexError,
    ),
    case(
        lambda z: F.embedding(z(2).long() + 10, z(10, 10)),
        "embedding: index 10 is out of range for size 10",
        IndexError,
    ),
    case(
        lambda z: F.cross_entropy(z(2, 5), z(2).long() + 5),
        "cross_entropy: index 5 is out of range for size 5",
        IndexError,
    ),
    case(
        lambda z: F.dropout(z(2), 1.5), "dropout: the probability must be from 0 to 1", ValueError
    ),
    case(
        lambda z: run_lstm(z, (5, 2, 3)),
        "lstm: input [5, 2, 3] has 3 features, but weight [24, 4] expects 4",
    ),
    case(
        lambda z: run_lstm(z, (5, 2, 4), (1, 3, 6)),
        "lstm: expected a state of shape [1, 2, 6], but got [1, 3, 6]",
    ),
]


@pytest.mark.parametrize(("work", "kind", "message"), CASES)
def test_bad_input_names_its_cause(work, kind, message, device):
    with pytest.raises(kind, match=re.escape(message)):
        work(lambda *shape: mezzo.zeros(shape, device=device))
        wait_for(device)
    assert (mezzo.ones(3, device=device) * 2).sum().item() == 6


@pytest.mark.parametrize("op", [mezzo.add, mezzo.matmul, F.linear, lambda *x: mezzo.cat(x)])
def test_mixed_devices(op, gpu):
    with pytest.raises(RuntimeError, match="different devices, cuda:0 and cpu"):
        op(mezzo.ones(2, 2, device=gpu), mezzo.ones(2, 2))


def test_a_scalar_on_the_cpu_goes_with_any_device(gpu):
    factor = mezzo.tensor(2.0, requires_grad=True)
    (mezzo.ones(3, device=gpu) * factor).sum().backward()
    assert factor.grad.item() == 3


def test_a_device_that_is_not_there():
    count = mezzo.cuda.device_count()
    cause = (
        f"there is no device cuda:{count}"
        if count
        else "CUDA is not available: .*(driver|GPU|CPU-only|libcu)"
    )
    with pytest.raises(RuntimeError, match=cause):
        mezzo.zeros(1, device=f"cuda:{count}")
    with pytest.raises(RuntimeError, match="unknown device 'gpu'"):
        mezzo.zeros(1, device="gpu")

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
    case(lambda z: z(2, 3).T.view(-1)[1:].add_(1), "`view` had to copy it"),
    case(lambda z: z(5).unfold(0, 3, 1).zero_(), "whose elements overlap in memory"),
    case(lambda z: z(6).as_strided((3, 3), (2, 1)), "reach outside the tensor's memory"),
    case(lambda z: z(3).diff(-1), "diff: the order must not be negative"),
    case(
        lambda z: F.batch_norm(z(2, 3), z(3), z(3), eps=-1), "eps must not be negative", ValueError
    ),
    case(lambda z: z(2, 3)[[0, 2]], "index: index 2 is out of range for size 2", IndexError),
    case(lambda z: z(2, 3)[[0], [3]], "index: index 3 is out of range for size 3", IndexError),
    case(lambda z: z(2, 3)[[0, 1], [0, 1, 2]], "[2] and [3] do not broadcast", IndexError),
    case(lambda z: z(2, 3)[z(3).bool()], "mask [3] does not match shape [2, 3]", IndexError),
    case(lambda z: z(2, 3)[z(1)], "indices must be integers or bool", IndexError),
    case(lambda z: z(2, 3)[z(2, 3).bool(), 0], "too many indices", IndexError),
    case(lambda z: z(2, 3)["a"], "not by str", IndexError),
    case(lambda z: z(2)[2**70], "cannot fit", IndexError),
    case(lambda z: z(2, 3).__setitem__([0], z(2)), "values of shape [2] do not broadcast"),
    case(lambda z: z(1).expand(3).__setitem__([0], 1), "index_put: cannot write to an expanded"),
    case(lambda z: z(2, 3).gather(1, z(3, 1).long()), "gather: index [3, 1] must have the rank"),
    case(lambda z: z(2, 3).scatter(1, z(2, 2).long(), z(2, 1)), "the rank of source [2, 1]"),
    case(lambda z: z(2).index_add(0, z(3).long(), z(2)), "expected a source of shape [3]"),
    case(lambda z: F.one_hot(z(2).long() + 3, 3), "one_hot: index 3 is out of range", IndexError),
    case(lambda z: (z(2).long() - 1).bincount(), "bincount: index -1 is out", IndexError),
    case(lambda z: z(5).split([2, 2]), "split: the sizes add up to 4"),
    case(lambda z: z(5).topk(6), "topk: k is 6"),
    case(lambda z: z(2, 0).max(1), "max: a reduced dimension of shape [2, 0] is empty", IndexError),
    case(lambda z: z(3).multinomial(1), "multinomial: weights must be finite"),
    case(lambda z: (z(3) + 2).bernoulli(), "bernoulli: every probability"),
    case(lambda z: z(3).byte().random_(257), "randint: uint8 cannot hold the range from 0 to 257"),
    case(lambda z: z(3).bool().random_(-1, 1), "randint: bool cannot hold the range from -1 to 1"),
    case(lambda z: mezzo.randperm(257, dtype=mezzo.uint8), "uint8 cannot tell 257 positions apart"),
    case(lambda z: z(3).repeat(-1), "repeat: cannot repeat a dimension -1 times"),
    case(lambda z: F.pad(z(1, 3), (3, 0), "reflect"), "too short to supply a margin of 3"),
    case(lambda z: F.pad(z(3), (-2, -2)), "pad: [-2, -2] does not fit dimension 0"),
    case(lambda z: mezzo.einsum("ij,j", z(2, 3), z(4)), "'j' has size 3 in one operand and 4"),
    case(lambda z: mezzo.einsum("ij->k", z(2, 3)), "'k' in the output"),
    case(lambda z: mezzo.einsum("i", z(2, 3)), "einsum: 'i' does not fit shape [2, 3]"),
    case(lambda z: z(2).clamp(), "clamp: at least one of min and max"),
    case(lambda z: z(2).clone(memory_format=mezzo.channels_last), "channels_last is for 4"),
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


def test_an_index_is_added_to_a_device_or_refused():
    assert mezzo.device(mezzo.device("cuda"), 1).index == 1
    with pytest.raises(RuntimeError, match="unknown device 'cuda:0:1'"):
        mezzo.device(mezzo.device("cuda:0"), 1)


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

"""Cases of functions on tensors. `t` is the library."""

from collections.abc import Callable
from typing import Any

from mezzo.bench.ops.cases import Case, Draw, Input, resized

Runs = dict[str, Callable[..., Any]]


def unary(draw: Draw) -> Case:
    name = draw.choice(["relu", "gelu", "silu", "tanh", "sigmoid", "softplus", "leaky_relu"])
    x = draw.tensor(*draw.shape())
    return draw.case(name, [x], lambda t, x: getattr(t.nn.functional, name)(x))


def binary(draw: Draw) -> Case:
    shape = draw.shape()
    other = shape if draw.random() < 0.5 else tuple(draw.choice([1, size]) for size in shape)
    runs: Runs = {
        "add": lambda t, a, b: a + b,
        "mul": lambda t, a, b: a * b,
        "maximum": lambda t, a, b: t.maximum(a, b),
        "where": lambda t, a, b: t.where(b > 0, a, b),
    }
    return draw.one_of(runs, [draw.tensor(*shape), draw.tensor(*other)])


def copy(draw: Draw) -> Case:
    shape = draw.shape(2)
    axis, order = draw.axis(shape), draw.sample(range(len(shape)), len(shape))
    runs: Runs = {
        f"permute{order}.contiguous": lambda t, x: x.permute(order).clone(
            memory_format=t.contiguous_format
        ),
        "double": lambda t, x: x.double(),
        f"flip {axis}": lambda t, x: x.flip(axis),
        f"roll {axis}": lambda t, x: x.roll(1, axis),
        f"repeat_interleave {axis}": lambda t, x: x.repeat_interleave(2, axis),
        "tril": lambda t, x: x.tril(),
    }
    return draw.one_of(runs, [draw.tensor(*shape)])


def join(draw: Draw) -> Case:
    count = draw.between(2, 8 if draw.small else 64)
    draw.elements = max(draw.elements // count, 16)
    shape, name = draw.shape(1, 3), draw.choice(["stack", "cat"])
    axis = draw.randrange(len(shape) + (name == "stack"))
    pieces = [draw.tensor(*shape)] * count
    return draw.case(
        f"{name} of {count} along {axis}", pieces, lambda t, *xs: getattr(t, name)(xs, axis)
    )


def pad(draw: Draw) -> Case:
    mode, shape = draw.choice(["constant", "reflect", "replicate", "circular"]), draw.shape(3, 5)
    widths = [draw.randint(1, min(size - 1, 4)) for size in reversed(shape[2:]) for _ in "lr"]
    return draw.case(
        f"pad {mode} {widths}",
        [draw.images(*shape)],
        lambda t, x: t.nn.functional.pad(x, widths, mode),
    )


def reduction(draw: Draw) -> Case:
    shape = draw.shape()
    axis = draw.axis(shape)
    runs: Runs = {
        "sum": lambda t, x: x.sum(axis),
        "mean": lambda t, x: x.mean(axis),
        "var": lambda t, x: x.var(axis),
        "amax": lambda t, x: x.amax(axis),
        "max": lambda t, x: x.max(axis).values,
        "logsumexp": lambda t, x: x.logsumexp(axis),
        "norm": lambda t, x: x.norm(dim=axis),
    }
    return draw.one_of(runs, [draw.tensor(*shape)], f"along {axis}")


def softmax(draw: Draw) -> Case:
    if draw.dtype == "float16" and draw.elements > 1 << 16:  # Long rows would underflow.
        draw.dtype = "bfloat16"
    shape = draw.shape(2)
    axis = draw.choice([len(shape) - 1, draw.axis(shape)])
    runs: Runs = {
        "softmax": lambda t, x: x.softmax(axis),
        "log_softmax": lambda t, x: x.log_softmax(axis),
    }
    return draw.one_of(runs, [draw.tensor(*shape)], f"along {axis}")


def scan(draw: Draw) -> Case:
    shape = draw.shape()
    axis = draw.axis(shape)
    return draw.case(f"cumsum along {axis}", [draw.tensor(*shape)], lambda t, x: x.cumsum(axis))


def sort(draw: Draw) -> Case:
    draw.elements = min(draw.elements, 1 << 25)
    shape = draw.shape(1, 3)
    axis, down = draw.axis(shape), draw.random() < 0.5
    return draw.case(
        f"sort along {axis}",
        [draw.tensor(*shape)],
        lambda t, x: x.sort(dim=axis, descending=down, stable=True),
    )


def selection(draw: Draw) -> Case:
    draw.elements = min(draw.elements, 1 << 24)
    shape = draw.shape(1, 3)
    axis = draw.axis(shape)
    k = min(draw.between(2, 1000), shape[axis] // 2)
    runs: Runs = {
        f"topk({k})": lambda t, x: x.topk(k, axis).values,
        f"kthvalue({k})": lambda t, x: x.kthvalue(k, axis).values,
        "median": lambda t, x: x.median(axis).values,
    }
    return draw.one_of(runs, [draw.tensor(*shape)], f"along {axis}", freedom="ties")


def masks(draw: Draw) -> Case:
    shape, level = draw.shape(1, 3), draw.choice([0.0, 1.0, 2.5])
    runs: Runs = {
        "nonzero": lambda t, x: (x > level).nonzero(),
        "x[mask]": lambda t, x: x[x > level],
        "masked_fill": lambda t, x: x.masked_fill(x > level, 0),
    }
    return draw.one_of(runs, [draw.tensor(*shape)], f"above {level}")


def counting(draw: Draw) -> Case:
    count, kinds = draw.rest(4), draw.between(8, 50 if draw.small else 100_000)
    runs: Runs = {
        "bincount": lambda t, x, steps: t.bincount(x),
        "unique": lambda t, x, steps: t.unique(x),
        "searchsorted": lambda t, x, steps: t.searchsorted(steps.cumsum(0), x),
    }
    return draw.one_of(runs, [draw.indices(kinds, count), draw.indices(3, kinds)])


def slices(draw: Draw) -> Case:
    shape = draw.shape(2, 3)
    axis = draw.choice([0, draw.axis(shape)])
    size = draw.between(shape[axis] / 30, shape[axis] * 3)
    inputs = [draw.tensor(*resized(shape, axis, size)), draw.indices(size, shape[axis])]
    if draw.random() < 0.4:
        inputs.append(draw.tensor(*shape))
        return draw.case(
            f"index_add along {axis}", inputs, lambda t, x, i, y: x.index_add(axis, i, y)
        )
    runs: Runs = {
        "index_select": lambda t, x, i: x.index_select(axis, i),
        "x[index]": lambda t, x, i: x[(*[slice(None)] * axis, i)],
    }
    return draw.one_of(runs, inputs, f"along {axis}")


def elements(draw: Draw) -> Case:
    shape = draw.shape(1, 3)
    axis = draw.axis(shape)
    picked = resized(shape, axis, draw.between(1, shape[axis]))
    inputs = [draw.tensor(*shape), draw.indices(shape[axis], *picked)]
    if draw.random() < 0.5:
        return draw.case(f"gather along {axis}", inputs, lambda t, x, i: x.gather(axis, i))
    inputs.append(draw.tensor(*picked))
    return draw.case(
        f"scatter_add along {axis}", inputs, lambda t, x, i, y: x.scatter_add(axis, i, y)
    )


def embedding(draw: Draw) -> Case:
    width = draw.between(8, 16 if draw.small else 1024)
    words = draw.between(16, 99 if draw.small else 50_000)
    inputs = [draw.indices(words, draw.rest(width)), draw.plain(words, width)]
    return draw.case("embedding", inputs, lambda t, i, table: t.nn.functional.embedding(i, table))


def matmul(draw: Draw) -> Case:
    k, n = (draw.between(8, min(draw.elements**0.5, 4096)) for _ in "kn")
    inputs = [draw.tensor(draw.rest(max(k, n), 2), k), draw.tensor(k, n)]
    return draw.case("matmul", inputs, lambda t, a, b: a @ b)


def bmm(draw: Draw) -> Case:
    m, k, n = (draw.between(4, min(draw.elements ** (1 / 3), 400)) for _ in "mkn")
    batch = draw.rest(max(m * k, k * n, m * n))
    shapes = [(batch, m, k), (batch, k, n)]
    inputs = [Input(shape, draw.dtype, draw.choice([(), (0, 2, 1)])) for shape in shapes]
    return draw.case("bmm", inputs, lambda t, a, b: t.bmm(a, b))


def noise(draw: Draw) -> Case:
    draw.elements = max(draw.elements, 2048)
    runs: Runs = {
        "dropout": lambda t, x: t.nn.functional.dropout(x, 0.1),
        "randn_like": lambda t, x: t.randn_like(x),
        "rand_like": lambda t, x: t.rand_like(x),
    }
    return draw.one_of(runs, [draw.tensor(*draw.shape())], freedom="noise")


FAMILIES = (
    unary, binary, copy, join, pad, reduction, softmax, scan, sort, selection, masks, counting,
    slices, elements, embedding, matmul, bmm, noise,
)  # fmt: skip

import numpy as np

from tests.ops.rows import EVERY, NUMBERS, In, N, Row, index, mask

X = In(N, 4, 6)
DISTINCT = [3, 0, 2]


def at(t, x, positions=DISTINCT):
    return t.tensor(positions, device=x.device)


def written(*keys):
    """Writes a tensor, then a number, at each key."""

    def call(t, x, value):
        results = []
        for key in keys:
            for source in (value, 1):
                results.append(x.clone())
                results[-1][key] = source
        return results

    return call


def write_through_masks(t, x, m, value):
    first, second, third = x.clone(), x.clone(), x.clone()
    first[:, m] = 1
    second[:, m] = value
    third[:, m] += x[:, m]
    return first, second, third


def shuffled(t, x):
    return at(t, x, [[[1, 0, 5], [2, 3, 0]]]).expand(len(x), 2, 3)


def padded(mode, *amounts):
    return lambda t, x: [t.nn.functional.pad(x, pairs, mode) for pairs in amounts]


ROWS = [
    Row(
        "index",
        lambda t, x, i, j: (x[:, i], x[..., j], x[:, i, j], x[:, i, None, j], x[:, 1, j]),
        [X, index(2, 3, low=-4, below=4), index(3, low=-6, below=6)],
        EVERY,
        roundings=2,
    ),
    Row(
        "index by Python data",
        lambda t, x: (
            *(x[[2, 0]], x[[0, 1], :, [5, -1]], x[np.array([[1], [2]])], x[range(2), [1, 1]]),
            *(x[[]], x[True], x[False], x[[True, False, True]], x[at(t, x, 1)], x[0, :, (1, 2)]),
        ),
        [In(3, 4, 6)],
        EVERY,
        roundings=4,
    ),
    Row(
        "index by masks",
        lambda t, x, a, b: (x[a], x[..., b], x[a, 1:], x[a, at(t, x, [2])]),
        [X, mask(N, 4), mask(6)],
        EVERY,
        roundings=2,
    ),
    Row(
        "index_put",
        written(
            (slice(None), DISTINCT),
            (slice(None), [[0], [2]], [5, 1, 0, 2, 3, -2]),
            ([[1], [0]], slice(1), [0, 1, 2, 3, 4, 5]),
        ),
        [In(3, 4, 6), In(1)],
        EVERY,
        roundings=4,
    ),
    Row("index_put of rows", written(([2, 0], slice(1, 3))), [In(3, 4, 6), In(1, 1, 2, 6)], EVERY),
    Row("index_put by masks", write_through_masks, [X, mask(4), In(6)], NUMBERS, roundings=4),
    Row(
        "index_put accumulating",
        lambda t, x, i, v: x.index_put((i, i), v, accumulate=True),
        [In(4, 4, 2), index(9, below=4), In(9, 2)],
        NUMBERS,
        roundings=2,
    ),
    Row("masked_select", lambda t, x, m: x.masked_select(m), [X, mask(4, 1)], EVERY),
    Row(
        "nonzero",
        lambda t, m: (m.nonzero(), *t.nonzero(m, as_tuple=True), *t.where(m)),
        [mask(N, 4, 5)],
        ("bool",),
    ),
    Row("gather", lambda t, x, i: x.gather(-1, i), [X, index(N, 3, 9, below=6)], EVERY),
    Row(
        "take_along_dim",
        lambda t, x, i: (x.take_along_dim(i, 1), t.take_along_dim(x, i)),
        [In(3, 4, 6), index(1, 2, 1, below=4)],
        EVERY,
    ),
    Row("index_select", lambda t, x, i: x.index_select(1, i.int()), [X, index(7, below=4)], EVERY),
    Row(
        "scatter",
        lambda t, x, s: (x.scatter(2, shuffled(t, x), s), x.scatter(-1, shuffled(t, x), value=1)),
        [X, In(N, 2, 3)],
        EVERY,
    ),
    Row(
        "scatter_add",
        lambda t, x, i, s: x.clone().scatter_add_(1, i, s),
        [X, index(N, 5, 2, below=4), In(N, 5, 2)],
        EVERY,
    ),
    Row(
        "index_add",
        lambda t, x, i, s: x.index_add(1, i, s, alpha=2),
        [X, index(7, below=4), In(N, 7, 6)],
        NUMBERS,
        roundings=2,
    ),
    Row("index_copy", lambda t, x, s: x.index_copy(1, at(t, x), s), [X, In(N, 3, 6)], EVERY),
    Row("index_fill", lambda t, x: x.index_fill(2, at(t, x, [-1, 2]), 1), [X], EVERY),
    Row(
        "one_hot",
        lambda t, i: (t.nn.functional.one_hot(i), t.nn.functional.one_hot(i, 7)),
        [index(3, 4, below=5)],
        ("int64",),
    ),
    Row(
        "pad",
        lambda t, x: [t.nn.functional.pad(x, p, value=1) for p in ((1, 2, 0, 3), (-1, 2), (0, 0))],
        [X],
        EVERY,
        roundings=2,
    ),
    *(
        Row(f"pad {mode}", padded(mode, (1, 3, 2, 0), (2, -1, 0, 1)), [In(N, 2, 4, 6)], roundings=4)
        for mode in ("reflect", "replicate")
    ),
    Row("pad circular", padded("circular", (1, 6, 2, 0)), [In(2, 2, 4, 6)], roundings=2),
    Row(
        "index_put in order",
        lambda t, x, m, s: x.masked_scatter(m, s),
        [In(3, 4), mask(4), In(2, 7)],
        EVERY,
    ),
]

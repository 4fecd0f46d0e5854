from tests.ops.rows import EVERY, NUMBERS, In, N, Row

X, FULL = In(N, 4, 37), In(3, 4, 37)


def along_each(name, dims=(None, 0, -1, (0, 2))):
    def call(t, x):
        reduce = getattr(x, name)
        return [reduce() if d is None else reduce(d, keepdim=d == 0) for d in dims]

    return call


ROWS = [
    Row("sum", along_each("sum"), [X], EVERY, roundings=2),
    Row("sum in another dtype", lambda t, x: x.sum(1, dtype=t.float64), [X], EVERY),
    Row("sum of a scalar", lambda t, x: x.sum(0), [In()], EVERY),
    Row("mean", along_each("mean"), [X], refuses_others=True),
    *(Row(name, along_each(name), [FULL], EVERY) for name in ("amax", "amin")),
    *(Row(f"{name} of rows", along_each(name, [1]), [X], EVERY) for name in ("amax", "amin")),
    *(Row(name, along_each(name), [X], EVERY) for name in ("any", "all")),
    *(
        Row(name, along_each(name, (None, 0, -1)), [FULL], NUMBERS, refuses_others=True)
        for name in ("argmax", "argmin")
    ),
    *(Row(name, along_each(name), [FULL], refuses_others=True) for name in ("var", "std")),
    Row(
        "var with other corrections",
        lambda t, x: (
            x.var(False),
            x.std(1, False),
            x.var(axis=1, correction=2),
            *t.var_mean(x, 2),
        ),
        [FULL],
        roundings=2,
    ),
    Row(
        "var far from zero",
        lambda t, x: x.var(1),
        [In(3, 50, low=1000, high=1001)],
        ("float32",),
        roundings=10,
    ),
    *(
        Row(
            f"norm {p}",
            lambda t, x, p=p: (x.norm(p, 1), x.norm(p, (0, 2), True)),
            [FULL],
            roundings=2,
        )
        for p in (1, 2, 3, float("inf"))
    ),
    Row(
        "norm by other names",
        lambda t, x: (
            x.norm(),
            t.linalg.norm(x, dim=1),
            t.linalg.vector_norm(x * 0),
            t.linalg.norm(x[0], 1),
        ),
        [In(3, 4)],
        roundings=2,
    ),
    Row("norm 0", lambda t, x: x.relu().norm(0, 1), [In(3, 9, grad=False)]),
    Row("logsumexp", along_each("logsumexp", (0, -1, (0, 2))), [X], NUMBERS, roundings=2),
    Row(
        "logsumexp of large values",
        lambda t, x: x.logsumexp(1),
        [In(3, 9, low=900, high=999)],
        smooth=False,
    ),
    Row("count_nonzero", lambda t, x: (x.count_nonzero(), x.count_nonzero(1)), [X], EVERY),
    Row(
        "sum past NaN",
        lambda t, x: (x.masked_fill(x > 1, t.nan).nansum(1), x.masked_fill(x > 1, t.nan).nanmean()),
        [FULL],
        roundings=2,
    ),
]

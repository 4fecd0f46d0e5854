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
]

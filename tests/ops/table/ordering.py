from tests.ops.rows import EVERY, FLOATS, INTEGERS, NUMBERS, In, N, Row, index

X = In(N, 4, 37)


def distinct(t, x):
    """PyTorch leaves the order of ties open, except in a stable sort."""
    ranks = x.detach().argsort(dim=-1, stable=True).argsort(dim=-1, stable=True)
    return x - x.detach() + ranks.to(x.dtype)


def with_nan(t, x):
    return t.cat([x, x[..., :2] * float("nan"), x[..., :2] / 0], -1)


def with_zeros(x):
    return x * x.new_tensor([[1, 1, 1, 1, 1], [1, 1, 0, 1, 1], [1, 0, 1, 0, 1]])


ROWS = [
    Row(
        "sort",
        lambda t, x: (*x.sort(stable=True), *t.sort(x, dim=1, descending=True, stable=True)),
        [X],
        EVERY,
    ),
    Row(
        "sort of specials",
        lambda t, x: [with_nan(t, x).argsort(stable=True, descending=d) for d in (False, True)],
        [In(3, 5, grad=False)],
    ),
    Row("sort of a scalar", lambda t, x: (*x.sort(), *x.max(0), *x.topk(1)), [In()], NUMBERS),
    Row(
        "topk",
        lambda t, x: [
            y for k in (1, 5) for up in (True, False) for y in distinct(t, x).topk(k, -1, up)
        ],
        [X],
        NUMBERS,
        smooth=False,
    ),
    Row("kthvalue", lambda t, x: distinct(t, x).kthvalue(3), [X], NUMBERS, smooth=False),
    Row("median", lambda t, x: distinct(t, x[..., 1:]).median(-1), [X], NUMBERS, smooth=False),
    Row(
        "median of all and of NaN",
        lambda t, x: (x.median(), with_nan(t, x).median(1).values),
        [In(3, 4, grad=False)],
    ),
    *(
        Row(
            name,
            lambda t, x, name=name: (*getattr(x, name)(1), *getattr(t, name)(x, -1, keepdim=True)),
            [X],
            EVERY,
        )
        for name in ("max", "min")
    ),
    Row("max of all or of two", lambda t, a, b: (a.max(), t.min(a, b)), [In(3, 5), In(5)], EVERY),
    Row(
        "searchsorted",
        lambda t, a, b: (
            t.searchsorted(a.sort().values, b),
            t.bucketize(b, a[0].sort().values, right=True),
        ),
        [In(2, 11, grad=False), In(2, N, grad=False)],
        NUMBERS,
    ),
    Row(
        "unique",
        lambda t, x: x.unique(return_inverse=True, return_counts=True),
        [In(N, 9, grad=False)],
        ("float32", *INTEGERS, "bool"),
    ),
    Row("bincount", lambda t, x: x.bincount(minlength=2), [In(N, low=0, high=9)], INTEGERS),
    Row(
        "bincount with weights",
        lambda t, x, w: t.bincount(x, w),
        [index(9, below=4), In(9, grad=False)],
        FLOATS[:2],
    ),
    Row("cumsum", lambda t, x: (x.cumsum(1), t.cumsum(x, -1)), [X], EVERY, roundings=4),
    Row(
        "cumprod",
        lambda t, x: (x.cumprod(0), with_zeros(x).cumprod(1)),
        [In(3, 5)],
        NUMBERS,
        roundings=4,
    ),
    Row(
        "prod",
        lambda t, x: (x.prod(0), with_zeros(x).prod(1, True)),
        [In(3, 5)],
        NUMBERS,
        roundings=4,
    ),
    Row(
        "quantile",
        lambda t, x: (x.quantile(0.3), t.quantile(x, x.new_tensor([0, 0.5, 0.75]), 1, True)),
        [In(3, 4, 5)],
        FLOATS[:2],
    ),
    Row("isin", lambda t, a, b: t.isin(a, b), [X, In(N)], NUMBERS),
]

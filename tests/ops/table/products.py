from tests.ops.rows import NUMBERS, In, N, Row

SHAPES = {
    "of matrices": ((N, 5), (5, 4)),
    "of vectors": ((N,), (N,)),
    "of a matrix and a vector": ((N, 5), (5,)),
    "of a vector and a batch": ((5,), (N, 5, 4)),
    "of a batch and a matrix": ((2, N, 5), (5, 4)),
    "of batches that broadcast": ((2, 1, 4, N), (3, N, 2)),
    "of thin batches": ((N, 7, 1), (N, 1, 8)),
}

ROWS = [
    *(
        Row(
            f"matmul {name}",
            lambda t, a, b: a @ b,
            [In(*a), In(*b)],
            NUMBERS,
            refuses_others=True,
            roundings=2,
        )
        for name, (a, b) in SHAPES.items()
    ),
    Row(
        "matmul by name",
        lambda t, a, b: (t.bmm(a, b), t.mm(a[0], b[1])),
        [In(2, N, 5), In(2, 5, 4)],
        roundings=2,
    ),
    Row(
        "linear",
        lambda t, x, w, b: t.nn.functional.linear(x, w, b),
        [In(2, N, 5), In(7, 5), In(7)],
        refuses_others=True,
    ),
    Row("linear of a vector", lambda t, x, w: t.nn.functional.linear(x, w), [In(N), In(7, N)]),
]

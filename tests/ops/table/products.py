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

EQUATIONS = {
    "bqd,bkd->bqk": ((N, 4, 5), (N, 2, 5)),
    "...qd, ...kd -> ...kq": ((2, 1, 4, 5), (3, 2, 5)),
    "ij,jk,kl": ((N, 4), (4, 5), (5, 2)),
    "i,j->ji": ((N,), (4,)),
    "iji->j": ((3, 4, 3),),
    "abc,cb->": ((2, 3, 4), (4, 1)),
    "bn,anm,bm->ba": ((2, 5), (3, 5, 4), (2, 4)),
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
    *(
        Row(
            f"matmul as einsum {equation}",
            lambda t, *x, equation=equation: t.einsum(equation, *x),
            [In(*shape, low=-1, high=1) for shape in shapes],
            roundings=4,
        )
        for equation, shapes in EQUATIONS.items()
    ),
    Row(
        "matmul as tensordot",
        lambda t, a, b: (t.tensordot(a, b, 1), t.tensordot(a, b, ([2, 0], [0, 1]))),
        [In(2, 3, 4), In(4, 2)],
        roundings=4,
    ),
    Row(
        "matmul of vectors by name",
        lambda t, m, v: (m.mv(v), v.dot(v), t.outer(v, v)),
        [In(N, 4), In(4)],
        roundings=4,
    ),
    Row(
        "matmul and add",
        lambda t, x, a, b: (
            t.addmm(x, a[0], b[0], beta=2, alpha=0.5),
            x.baddbmm(a, b),
            (x / 0).detach().baddbmm(a, b, beta=0),
        ),
        [In(4), In(2, 3, 5), In(2, 5, 4)],
        roundings=4,
    ),
    Row(
        "cdist",
        lambda t, a, b: (t.cdist(a, b), t.cdist(a[:, :4], b), t.cdist(a, b, 1)),
        [In(2, 30, 8), In(5, 8)],
        ("float64", "float32"),
        roundings=2,
    ),
]

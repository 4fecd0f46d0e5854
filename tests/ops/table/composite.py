from tests.ops.rows import EVERY, FLOATS, In, N, Row, functional, index

REDUCTIONS = ("sum", "prod", "mean", "amax", "amin")
# In 16 bits, values tie too often for the gradient to be that of float64.
WIDE = ("float64", "float32")


def sampled(mode, padding, axes):
    def sample(t, x, grid):
        call = t.nn.functional.grid_sample
        return [call(x, grid, mode, padding, aligned) for aligned in (False, True)]

    inputs = [In(N, 2, *(3, 4, 5)[-axes:]), In(N, *(2, 3, 2)[-axes:], axes, low=-1.6, high=1.6)]
    return Row(f"grid_sample {mode} {padding} {axes}d", sample, inputs, WIDE, roundings=4)


def bags(mode):
    def reduce(t, ids, table):
        call, starts = t.nn.functional.embedding_bag, ids.new_tensor([0, 2, 2, 7])
        return call(ids, table, mode=mode), call(
            ids.flatten(), table, starts, mode=mode, padding_idx=1
        )

    return Row(f"embedding_bag {mode}", reduce, [index(3, 4, below=6), In(6, 5)], WIDE)


def ctc(t, logits, labels):
    call, scores = t.nn.functional.ctc_loss, logits.log_softmax(-1)
    return (
        call(scores, labels, (7, 6, 5), (3, 2, 0)),
        call(scores, labels.flatten()[:6], (7, 2, 6), (2, 3, 1), 0, "none", zero_infinity=True),
    )


ROWS = [
    Row("lgamma", lambda t, x: x.lgamma(), [In(N, 9, low=0.1, high=15)]),
    Row("lgamma negative", lambda t, x: x.lgamma(), [In(N, 9, low=-2.9, high=-2.1)]),
    Row("digamma", lambda t, x: x.digamma(), [In(N, 9, low=0.1, high=15)], roundings=10),
    Row(
        "digamma negative", lambda t, x: x.digamma(), [In(N, 9, low=-2.9, high=-2.1)], roundings=10
    ),
    Row("erfc", lambda t, x: x.erfc(), [In(N, 9)]),
    *(
        sampled(mode, padding, axes)
        for mode, axes in [("bilinear", 2), ("nearest", 2), ("bicubic", 2), ("bilinear", 3)]
        for padding in ("zeros", "border", "reflection")
    ),
    Row("affine_grid", functional("affine_grid", (2, 1, 3, 4), False), [In(2, 2, 3)], WIDE),
    Row("affine_grid 3d", functional("affine_grid", (2, 1, 2, 3, 4), True), [In(2, 3, 4)], WIDE),
    *(
        Row(
            f"interpolate antialiased {mode}",
            functional("interpolate", (3, 8), mode=mode, antialias=True),
            [In(N, 2, 10, 5)],
            WIDE,
        )
        for mode in ("bilinear", "bicubic")
    ),
    Row("im2col", functional("unfold", (3, 2), (1, 2), 1, (2, 1)), [In(N, 2, 5, 4)], roundings=2),
    Row("col2im", functional("fold", (5, 4), (3, 2), (1, 2), 1, (2, 1)), [In(N, 12, 12)], FLOATS),
    Row("gather of running extremes", lambda t, x: (*x.cummax(1), *x.cummin(0)), [In(N, 7)], EVERY),
    Row("logcumsumexp", lambda t, x: x.logcumsumexp(1), [In(N, 7)]),
    *(
        Row(
            f"scatter_reduce {kind}",
            lambda t, x, i, y, kind=kind: [
                x.scatter_reduce(1, i, y, kind, include_self=own) for own in (True, False)
            ],
            [In(3, 4), index(2, 5, below=4), In(2, 5)],
            (*WIDE, "int64"),
        )
        for kind in REDUCTIONS
    ),
    Row(
        "index_reduce",
        lambda t, x, i, y: x.index_reduce(0, i, y, "amax", include_self=False),
        [In(4, 2), index(5, below=4), In(5, 2)],
        WIDE,
    ),
    *(bags(mode) for mode in ("sum", "mean", "max")),
    Row("ctc_loss", ctc, [In(7, 3, 4), index(3, 3, low=1, below=4)], WIDE),
]

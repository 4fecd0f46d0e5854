from tests.ops.rows import EVERY, In, N, Row

X = In(N, 4, 6)


def write_through_views(t, x, y):
    base = x.clone()
    early = base.transpose(1, 2)
    base[:, 1] = y
    base[..., ::2] *= base[..., 1::2].clone()
    base[:, 3, 0] = 1
    return base, early


def write_into_constant(t, x):
    room = t.zeros(2, *x.shape, dtype=x.dtype, device=x.device)
    spread = room[1].unsqueeze(0).expand(2, *x.shape)
    room[1].copy_(x)
    return room, spread


ROWS = [
    Row(
        "view",
        lambda t, x: (x.view(len(x), 2, 2, 6), x.unsqueeze(-2), x[:, :1].squeeze(1)),
        [X],
        EVERY,
    ),
    Row("reshape", lambda t, x: (x.reshape(-1, 8), x.transpose(0, 2).flatten(1)), [X], EVERY),
    Row("permute", lambda t, x: (x.permute(2, 0, 1), x.transpose(-1, 1), x[:, 0].t()), [X], EVERY),
    Row("expand", lambda t, x: x.expand(2, -1, 3, -1), [In(N, 1, 4)], EVERY),
    Row(
        "slice", lambda t, x: (x[:, 1:-1], x[..., -5::2], x[:, 9:], x.narrow(2, -3, 2)), [X], EVERY
    ),
    Row("select", lambda t, x: (x[:, -1], x[None, ..., 2, None]), [X], EVERY),
    Row("cat", lambda t, a, b: (t.cat([a, b, a], 1), t.stack([b, b], -1)), [X, In(N, 2, 6)], EVERY),
    Row(
        "cat of mixed dtypes",
        lambda t, a, b: t.cat([a, b]),
        [In(N, 2), In(2, 2, dtype="int32")],
        EVERY,
    ),
    Row("clone", lambda t, x: x.clone(), [X], EVERY),
    Row("contiguous", lambda t, x: x.transpose(0, 2).contiguous(), [X], EVERY),
    Row("to", lambda t, x: (x.bool(), x.long(), x.int(), x.double()), [X], EVERY),
    Row(
        "to 16 bits",
        lambda t, x: (x.half(), x.bfloat16(), x.float()),
        [In(N, 4, grad=False)],
        EVERY,
    ),
    Row("fill_", lambda t, x: (x.clone().fill_(1), x.clone().zero_()), [X], EVERY),
    Row("copy_", lambda t, x, y: x.clone().copy_(y), [X, In(6)], EVERY, roundings=2),
    Row("copy_ through views", write_through_views, [X, In(6)], EVERY, roundings=4),
    Row("copy_ into a constant", write_into_constant, [X], EVERY, roundings=2),
]

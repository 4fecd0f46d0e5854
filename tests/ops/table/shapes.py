from tests.ops.rows import EVERY, NUMBERS, In, N, Row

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


def write_through_pieces(t, x):
    base = x.clone()
    # PyTorch refuses to write through the views that one op returns together.
    pieces = base.unbind(1) if t.__name__ == "mezzo" else [base[:, i] for i in range(4)]
    pieces[1].mul_(2)
    base += 1
    return base, pieces[0], pieces[1]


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
    Row("view of several", lambda t, x: (x.unflatten(2, (2, -1)), x.view_as(x.mT)), [X], EVERY),
    Row("view in place", lambda t, x: x.clone().unsqueeze_(1)[:, :, :1].squeeze_(2), [X], EVERY),
    Row(
        "permute by moving",
        lambda t, x: (x.movedim(0, -1), t.moveaxis(x, (2, 0), (0, 1)), x[:, 0].T, x.swapaxes(0, 1)),
        [X],
        EVERY,
        roundings=2,
    ),
    Row("diagonal", lambda t, x: (x.diagonal(1, 2, 1), x.diagonal(-2), x.diagonal(9)), [X], EVERY),
    Row(
        "diagonal matrices",
        lambda t, x: (t.diag(x[0], -1), x.diag(1), t.diag_embed(x), x.trace()),
        [In(3, 4)],
        ("float64", "float32", "int64"),
    ),
    Row(
        "as_strided",
        lambda t, x: [x.contiguous().as_strided((3, 4), s, 2) for s in ((4, 1), (1, 2), (0, 3))],
        [In(4, 5)],
        EVERY,
        roundings=2,
    ),
    Row("unfold", lambda t, x: (x.unfold(2, 2, 3), x.unfold(1, 3, 1)), [X], EVERY, roundings=2),
    Row(
        "split",
        lambda t, x: (
            *x.split(4, -1),
            t.split(x, [1, 0, 3], 1)[2],
            *x.chunk(3, 1),
            *x.tensor_split(4, 2),
        ),
        [X],
        EVERY,
        roundings=2,
    ),
    Row("unbind", lambda t, x: (*x.unbind(1)[1:], *x.mT.movedim(1, 0)), [X], EVERY),
    Row("unbind and write", write_through_pieces, [X], NUMBERS, roundings=2),
    Row("flip", lambda t, x: (x.flip(1, -1), t.flip(x, [0])), [X], EVERY),
    Row("cat by rolling", lambda t, x: (x.roll(5), x.roll((-1, 7), (1, 2))), [X], EVERY),
    Row(
        "cat by other names",
        lambda t, x: (t.hstack([x, x]), t.vstack([x[0], x]), t.concat([x, x], axis=1)),
        [In(2, 3)],
        EVERY,
        roundings=4,
    ),
    Row(
        "expand by repeating",
        lambda t, x: (x.repeat(2, 1, 1, 2), x.tile(2)),
        [X],
        EVERY,
        roundings=4,
    ),
    Row(
        "expand by interleaving",
        lambda t, x: (
            x.repeat_interleave(2),
            x.repeat_interleave(t.tensor([2, 0, 1, 3], device=x.device), dim=1),
        ),
        [X],
        EVERY,
        roundings=4,
    ),
    Row(
        "expand to a grid",
        lambda t, a, b: (*t.meshgrid(a, b, indexing="xy"), *t.broadcast_tensors(a[:, None], b)),
        [In(3), In(4)],
        EVERY,
        roundings=4,
    ),
    Row(
        "masked_fill to a triangle",
        lambda t, x: (x.tril(), x.triu(1), x.clone().tril_(-2)),
        [X],
        EVERY,
        roundings=2,
    ),
    Row(
        "flip by turning",
        lambda t, x: [x.rot90(k, (2, 1)) for k in range(-1, 3)],
        [X],
        EVERY,
        roundings=2,
    ),
    Row("permute in place", lambda t, x: x.clone().transpose_(0, 2), [X], EVERY),
]

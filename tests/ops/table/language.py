from tests.ops.rows import EVERY, In, N, Row, index


def cross_entropy(**options):
    return lambda t, x, y: t.nn.functional.cross_entropy(x, y, **options)


def recurrent(kind, gates):
    shapes = [(gates * 6, 4), (gates * 6, 6), (gates * 6,), (gates * 6,)]
    shapes += [shapes[1], *shapes[1:]]

    def call(t, x, state, *weights):
        layer = getattr(t.nn, kind)(4, 6, 2)
        initial = (state[0], state[1]) if kind == "LSTM" else state[0]
        given = dict(zip(dict(layer.named_parameters()), weights, strict=True))
        if t.__name__ == "torch":
            output, final = t.func.functional_call(layer, given, (x, initial))
        else:
            layer._parameters.update(given)
            output, final = layer(x, initial)
        return (output, *final) if kind == "LSTM" else (output, final)

    inputs = [In(5, N, 4), In(2, 2, N, 6), *(In(*shape, low=-0.4, high=0.4) for shape in shapes)]
    # A state is rounded at each of the five steps.
    return Row(kind.lower(), call, inputs, roundings=5)


ROWS = [
    Row(
        "embedding",
        lambda t, i, w: t.nn.functional.embedding(i, w),
        [index(N, 4, below=5), In(5, 3)],
        EVERY,
    ),
    Row(
        "embedding with padding",
        lambda t, i, w: t.nn.functional.embedding(i.int(), w, -1),
        [index(N, 4, below=3), In(3, 9)],
        smooth=False,
    ),
    Row("cross_entropy", cross_entropy(), [In(N, 41), index(N, below=41)], refuses_others=True),
    *(
        Row(
            f"cross_entropy {how}",
            cross_entropy(reduction=how, ignore_index=1),
            [In(9, 3), index(9, below=3)],
        )
        for how in ("none", "sum", "mean")
    ),
    Row(
        "cross_entropy of large logits",
        cross_entropy(),
        [In(N, 5, low=9990, high=10000), index(N, below=5)],
        smooth=False,
    ),
    recurrent("LSTM", 4),
    recurrent("GRU", 3),
    recurrent("RNN", 1),
]

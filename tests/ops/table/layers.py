from tests.ops.rows import In, N, Row, functional, index, mask


def in_place(name, *arguments):
    def call(t, x):
        target = x.clone()
        assert getattr(t.nn.functional, name)(target, *arguments, inplace=True) is target
        return target

    return call


def hardsigmoid(t, x):
    # PyTorch's own gradient holds a float32 sixth, even in float64.
    return (
        functional("relu6")(t, x + 3) / 6
        if t.__name__ == "torch"
        else functional("hardsigmoid")(t, x)
    )


WIDE = [In(N, 23, low=-8, high=8)]
PLAIN = "gelu silu mish softplus softsign logsigmoid hardtanh hardswish leaky_relu elu"

ACTIVATIONS = [
    *(Row(name, functional(name), WIDE) for name in PLAIN.split()),
    Row("hardsigmoid", hardsigmoid, WIDE),
    Row("gelu_tanh", functional("gelu", approximate="tanh"), WIDE),
    Row("softplus with a threshold", functional("softplus", 2, 5), WIDE),
    Row("hardtanh as relu6", functional("relu6"), WIDE),
    Row("elu as celu", functional("celu", 0.5), WIDE),
    Row("elu as selu", functional("selu"), WIDE),
    Row("leaky_relu_", in_place("leaky_relu", 0.2), WIDE),
    Row("leaky_relu as prelu", functional("prelu"), [In(N, 4, 5), In(4)]),
    Row("leaky_relu as prelu of one slope", functional("prelu"), [In(7), In(1)]),
    Row("glu", functional("glu", 1), [In(N, 6, 2)]),
    *(Row(f"{name} in place", in_place(name), WIDE) for name in ("relu", "silu", "hardswish")),
    Row("channel_dropout", functional("dropout2d", 1.0), [In(N, 4, 2, 2)]),
]

SOFTMAX = [
    *(
        Row(f"{name} along {dim}", functional(name, dim), [In(N, 5, 19)], roundings=2)
        for name in ("softmax", "log_softmax")
        for dim in (0, 1, -1)
    ),
    Row("softmax of a scalar", lambda t, x: x.softmax(0), [In()]),
    Row("softmax of large values", lambda t, x: t.softmax(x, 1), [In(N, 9, low=990, high=1000)]),
    Row("softmax widened", lambda t, x: x.softmax(1, dtype=t.float64), [In(N, 9)]),
]


def with_running_statistics(name, from_input):
    def call(t, x, mean, variance, weight, bias):
        mean, variance = mean.clone(), variance.clone()
        y = functional(name, from_input, 0.3)(t, x, mean, variance, weight, bias)
        return y, mean, variance

    inputs = [In(3, 4, 5, 2), In(4, grad=False), In(4, low=0.5, grad=False), In(4), In(4)]
    # The running statistics depend on the input, but have no gradient.
    return Row(f"{name} {from_input=}", call, inputs, smooth=not from_input)


NORMS = [
    Row(
        "layer_norm",
        lambda t, x, w, b: t.nn.functional.layer_norm(x, (4, 6), w, b),
        [In(N, 2, 4, 6), In(4, 6), In(4, 6)],
    ),
    Row("layer_norm bare", functional("layer_norm", (33,)), [In(33)], refuses_others=True),
    Row(
        "rms_norm",
        lambda t, x, w: t.nn.functional.rms_norm(x, (17,), w, 1e-3),
        [In(N, 17), In(17)],
    ),
    *(
        with_running_statistics(name, from_input)
        for name in ("batch_norm", "instance_norm")
        for from_input in (True, False)
    ),
    Row("batch_norm bare", functional("batch_norm", None, None, training=True), [In(N, 4, 7)]),
    Row("instance_norm bare", functional("instance_norm"), [In(2, 4, 7)]),
    *(
        Row(
            f"group_norm in {groups}",
            lambda t, x, w, b, groups=groups: t.nn.functional.group_norm(x, groups, w, b),
            [In(3, 6, 2, 5), In(6), In(6)],
        )
        for groups in (1, 2, 6)
    ),
    *(Row(f"normalize {p=}", functional("normalize", p), [In(N, 7, 2)]) for p in (1, 2, 3.5)),
    Row("normalize below eps", functional("normalize", 2, -1, 50), [In(N, 7)]),
    Row("normalize for cosines", functional("cosine_similarity", -1), [In(N, 1, 7), In(4, 7)]),
]


def attention(words, inputs, **options):
    name = "scaled_dot_product_attention"
    return Row(f"{name} {words}", functional(name, **options), inputs, roundings=3)


HEADS = [In(N, 2, 5, 8, low=-1, high=1), In(N, 2, 7, 8, low=-1, high=1), In(N, 2, 7, 4)]

ATTENTION = [
    attention("plain", HEADS),
    attention("causal", HEADS, is_causal=True, scale=0.5),
    attention("with a boolean mask", [*HEADS, mask(N, 1, 5, 7)]),
    attention("with an added mask", [*HEADS, In(5, 7)]),
    attention("of one shape", [In(2, 3, 4, 8, low=-1, high=1)] * 3),
    attention("of shared keys", [In(3, 5, 4), In(1, 6, 4), In(1, 6, 2)]),
    attention("in groups", [In(2, 6, 3, 4), In(2, 2, 5, 4), In(2, 2, 5, 4)], enable_gqa=True),
]

CHANCES = In(N, 5, low=0.05, high=0.95)


def weights(*shape):
    return In(*shape, low=0.5, high=2, grad=False)


def losses(reduction):
    def row(name, words, inputs, **options):
        call = functional(name, reduction=reduction, **options)
        return Row(f"{name} {reduction} {words}".strip(), call, inputs, roundings=2)

    pair, volume, labels = [In(N, 5)] * 2, In(2, 4, 3, 2), index(2, 3, 2, below=4)
    return [
        row("mse_loss", "", pair),
        row("l1_loss", "", pair),
        row("smooth_l1_loss", "", pair, beta=0.7),
        row("huber_loss", "", pair, delta=0.7),
        row("binary_cross_entropy", "", [CHANCES, CHANCES, weights(5)]),
        row("binary_cross_entropy_with_logits", "", [In(N, 5, low=-9, high=9), CHANCES]),
        row("nll_loss", "", [volume, labels, weights(4)], ignore_index=1),
        row("cross_entropy", "of a volume", [volume, labels]),
        row("cross_entropy", "unbatched", [In(4), index(below=4)]),
        row(
            "cross_entropy",
            "smoothed",
            [In(9, 4), index(9, below=4), weights(4)],
            ignore_index=2,
            label_smoothing=0.2,
        ),
        row(
            "cross_entropy",
            "of probabilities",
            [volume, In(2, 4, 3, 2, low=0, high=0.5), weights(4)],
            label_smoothing=0.2,
        ),
    ]


LOSSES = [
    *(row for reduction in ("none", "mean", "sum") for row in losses(reduction)),
    Row("kl_div of logarithms", functional("kl_div", None, None, "none", True), [In(N, 5)] * 2),
    Row("kl_div", functional("kl_div", reduction="batchmean"), [In(N, 5), CHANCES]),
    Row(
        "binary_cross_entropy_with_logits weighted",
        lambda t, x, y, w, p: t.nn.functional.binary_cross_entropy_with_logits(
            x, y, w, pos_weight=p
        ),
        [In(N, 5), CHANCES, weights(N, 1), weights(5)],
    ),
]

ROWS = [*ACTIVATIONS, *SOFTMAX, *NORMS, *ATTENTION, *LOSSES]

from tests.ops.rows import EVERY, FLOATS, INTEGERS, NUMBERS, In, N, Row, mask

X, ROW = In(N, 5), In(5)
POSITIVE, UNIT = In(N, 5, low=0.5, high=4), In(N, 5, low=-0.9, high=0.9)
BITS = (*INTEGERS, "bool")


def unary(name, x=X, dtypes=EVERY, **options):
    return Row(name, lambda t, x: getattr(t, name)(x), [x], dtypes, **options)


def binary(name, a=X, b=ROW, dtypes=EVERY, **options):
    return Row(name, lambda t, a, b: getattr(t, name)(a, b), [a, b], dtypes, **options)


def in_place(t, a, b):
    x = a * 1
    x += b
    x *= a
    x -= 1
    return x.mul_(b).add_(a, alpha=2)


def with_specials(t, x):
    """Has infinities and NaN too."""
    return t.cat([x / 0, x * 0 / 0, x])


ROWS = [
    *(unary(name) for name in ("exp", "expm1", "sin", "cos", "atan", "sinh", "cosh", "tanh")),
    *(unary(name) for name in ("sigmoid", "erf", "sign", "logical_not")),
    *(
        unary(name, POSITIVE, NUMBERS)
        for name in ("sqrt", "rsqrt", "reciprocal", "log", "log1p", "log2", "log10")
    ),
    *(unary(name, UNIT) for name in ("asin", "acos", "tan")),
    *(unary(name, dtypes=NUMBERS) for name in ("abs", "square")),
    *(
        unary(name, dtypes=NUMBERS, refuses_others=True)
        for name in ("neg", "floor", "ceil", "round", "trunc", "relu")
    ),
    *(
        Row(name, lambda t, x, name=name: getattr(t, name)(with_specials(t, x)), [X])
        for name in ("isnan", "isinf", "isfinite")
    ),
    *(
        Row(
            f"{name} of specials",
            lambda t, x, name=name: getattr(t, name)(with_specials(t, x)),
            [In(4, grad=False)],
        )
        for name in ("exp", "log", "tanh", "erf", "sigmoid", "sqrt", "relu")
    ),
    unary("bitwise_not", dtypes=BITS, refuses_others=True),
    *(
        binary(name)
        for name in ("add", "mul", "minimum", "maximum", "eq", "ne", "lt", "le", "gt", "ge")
    ),
    *(binary(name) for name in ("logical_and", "logical_or", "logical_xor")),
    *(binary(f"bitwise_{name}", dtypes=BITS, refuses_others=True) for name in ("and", "or", "xor")),
    binary("sub", dtypes=NUMBERS, refuses_others=True),
    *(binary(name, In(5, low=-9, high=9), POSITIVE, NUMBERS) for name in ("div", "remainder")),
    Row(
        "floor_divide",
        lambda t, a, b: (a // b, a // -3),
        [In(5, low=-9, high=9, grad=False), In(N, 5, low=0.5, high=4, grad=False)],
        (*FLOATS, "int64"),
    ),
    binary("pow", POSITIVE, In(5, low=0, high=3), NUMBERS),
    Row(
        "remainder by a negative",
        lambda t, a: a % -3,
        [In(N, 5, low=-9, high=9)],
        (*FLOATS, "int64"),
    ),
    Row(
        "add_scaled",
        lambda t, a, b: (t.add(a, b, alpha=3), t.sub(a, b, alpha=2)),
        [X, ROW],
        NUMBERS,
        roundings=2,
    ),
    Row(
        "add of numbers",
        lambda t, x: (x + 1, 2.5 * x, 3 - x, 2 / x, x**2, 2**x, x**0.5),
        [POSITIVE],
        NUMBERS,
        roundings=4,
    ),
    Row(
        "add of mixed dtypes",
        lambda t, a, b, c: (a + b, a * c),
        [X, In(5, dtype="int32"), In(dtype="float64", grad=False)],
        EVERY,
    ),
    Row("add in place", in_place, [UNIT, In(5, low=-1, high=1)], NUMBERS, roundings=4),
    Row("where", lambda t, c, a, b: (t.where(c, a, b), a.where(c, 1)), [mask(N, 1), X, ROW], EVERY),
    Row(
        "masked_fill",
        lambda t, x, m: (x.masked_fill(m, 1), x.clone().masked_fill_(m, 0)),
        [X, mask(5)],
        EVERY,
    ),
    Row(
        "dropout",
        lambda t, x: (t.nn.functional.dropout(x, 1.0), t.nn.functional.dropout(x, 0.5, False)),
        [X],
    ),
    *(unary(name) for name in ("exp2", "asinh")),
    *(unary(name, UNIT) for name in ("erfinv", "atanh")),
    Row("logit", lambda t, x: (x.logit(), x.logit(0.25)), [In(N, 4, low=0.05, high=0.95)]),
    unary("acosh", In(N, 5, low=1.1, high=9), FLOATS),
    unary("frac", dtypes=FLOATS),
    Row(
        "nan_to_num",
        lambda t, x: (t.cat([x, x.detach() / 0, x.detach() * t.nan]).nan_to_num(1, 2, -3),),
        [X],
    ),
    binary("atan2", dtypes=NUMBERS, roundings=2),
    binary("logaddexp", dtypes=FLOATS),
    binary("xlogy", ROW, POSITIVE, NUMBERS),
    binary("fmod", In(5, low=-9, high=9), POSITIVE, NUMBERS),
    Row(
        "trunc_divide",
        lambda t, a: [a.div(-4, rounding_mode=mode) for mode in ("trunc", "floor", None)],
        [In(N, 5, low=-9, high=9)],
        (*FLOATS, "int64"),
    ),
    Row(
        "clamp",
        lambda t, x, a, b: (x.clamp(0, 1), t.clip(x, a, b), x.clone().clamp_(min=0, max=1)),
        [X, ROW, ROW],
        NUMBERS,
        roundings=2,
    ),
    Row("clamp_min", lambda t, x, a: (x.clamp(min=0.5), x.clamp_min(a)), [X, ROW], NUMBERS),
    Row("clamp_max", lambda t, x, a: (x.clamp(max=a), x.clone().clamp_max_(1)), [X, ROW], NUMBERS),
    Row(
        "lerp",
        lambda t, a, b, w: (a.lerp(b, w), a.clone().lerp_(b, 0.25)),
        [X, ROW, UNIT],
        roundings=2,
    ),
    Row(
        "addcmul",
        lambda t, x, a, b: (x.addcmul(a, b), x.clone().addcmul_(a, b, value=2)),
        [X, ROW, X],
        NUMBERS,
    ),
    Row("addcdiv", lambda t, x, a, b: t.addcdiv(x, a, b, value=-0.5), [X, ROW, POSITIVE]),
    Row(
        "isclose",
        lambda t, x: [
            with_specials(t, x).isclose(with_specials(t, x.round()), 0, 0.25, nan)
            for nan in (False, True)
        ],
        [X],
    ),
    Row(
        "bitwise_left_shift", lambda t, a, b: (a << b, a << 1), [X, In(5, low=0, high=6)], INTEGERS
    ),
    Row(
        "bitwise_right_shift",
        lambda t, a, b: (a >> b, a >> 70),
        [In(N, 5, low=-99, high=99), In(5, low=0, high=6)],
        INTEGERS,
    ),
    Row("round_decimals", lambda t, x: (x.round(decimals=2), t.round(x * 64, decimals=-1)), [X]),
]

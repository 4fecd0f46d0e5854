from tests.ops.rows import EVERY, FLOATS, In, N, Row, functional

SIZES = {1: (7,), 2: (5, 6), 3: (4, 5, 4)}


def volume(axes):
    return In(N, 4, *SIZES[axes])


def filters(*shape):
    return In(*shape, low=-0.5, high=0.5)


def convolution(name, inputs, **options):
    # The sum is rounded, and then the sum with the bias.
    return Row(
        name, functional(name.split()[0], **options), inputs, refuses_others=True, roundings=2
    )


def rows_with(axes):
    x, kernel, d = volume(axes), (3, 2, 3)[:axes], f"{axes}d"
    return [
        convolution(f"conv{d}", [x, filters(5, 4, *kernel), In(5)], stride=2, padding=1),
        convolution(
            f"conv_transpose{d}",
            [x, filters(4, 3, *kernel), In(6)],
            stride=2,
            padding=1,
            output_padding=1,
            groups=2,
        ),
        Row(f"max_pool{d}", functional(f"max_pool{d}", 3, 2, 1, return_indices=True), [x]),
        Row(f"avg_pool{d}", functional(f"avg_pool{d}", 3, 2, 1, True, False), [x]),
        Row(f"adaptive_max_pool{d}", functional(f"adaptive_max_pool{d}", 3, True), [x]),
        Row(f"adaptive_avg_pool{d}", functional(f"adaptive_avg_pool{d}", 3), [x]),
    ]


def averaged_in_float64(name, *arguments, **options):
    """PyTorch has no 16-bit form of these on the CPU."""
    plain = functional(name, *arguments, **options)
    return lambda t, x: plain(t, x.double()).to(x.dtype) if t.__name__ == "torch" else plain(t, x)


ROWS = [
    *(row for axes in SIZES for row in rows_with(axes) if row.name != "avg_pool3d"),
    Row("avg_pool3d", averaged_in_float64("avg_pool3d", 2, 1), [volume(3)]),
    convolution("conv2d depthwise", [volume(2), filters(4, 1, 3, 3)], padding=1, groups=4),
    convolution("conv2d pointwise", [volume(2), filters(6, 4, 1, 1)]),
    convolution("conv1d without a batch", [In(4, 9), filters(2, 4, 3)], dilation=2, padding="same"),
    Row("adaptive_avg_pool2d to a point", functional("adaptive_avg_pool2d", 1), [volume(2)]),
    Row("interpolate", functional("interpolate", (7, 4)), [volume(2)], (*FLOATS, "uint8")),
    Row("interpolate linear", functional("interpolate", 11, mode="linear"), [volume(1)]),
    Row(
        "interpolate trilinear",
        functional("interpolate", scale_factor=1.5, mode="trilinear", align_corners=True),
        [volume(3)],
    ),
    Row("pixel_shuffle", functional("pixel_shuffle", 2), [In(2, 8, 3, 2)], EVERY),
    Row("pixel_unshuffle", functional("pixel_unshuffle", 2), [In(2, 3, 2, 4, 6)], EVERY),
]

"""Cases of layers, losses and optimizers, and of the work around a training step."""

import os
import tempfile
from pathlib import Path
from typing import Any

from mezzo.bench.ops.cases import Case, Draw, Input, Shape


def _layer(draw: Draw, name: str, x: Input, *sizes: Any, **options: Any) -> Case:
    words = [*map(str, sizes), *(f"{key}={value}" for key, value in options.items())]
    return draw.case(
        f"{name}({', '.join(words)})",
        [x],
        lambda t, layer, x: y[0] if isinstance(y := layer(x), tuple) else y,
        setup=lambda t, x: getattr(t.nn, name)(*sizes, **options),
    )


def _batch_of_images(draw: Draw, channels: int, rank: int) -> Shape:
    longest = min((draw.elements / channels / 2) ** (1 / rank), 2 ** (14 / rank))
    sides = [max(draw.between(longest / 4, longest), 4)] * rank
    return (draw.rest(channels, *sides, most=512), channels, *sides)


def linear(draw: Draw) -> Case:
    k, n = (draw.between(8, min(draw.elements**0.5, 4096)) for _ in "kn")
    return _layer(draw, "Linear", draw.plain(draw.rest(max(k, n), 2), k), k, n)


def convolution(draw: Draw) -> Case:
    draw.elements //= 4
    rank = draw.choice([1, 2, 2, 3])
    given, made = (draw.between(3, 8 if draw.small else 256) for _ in "io")
    groups = draw.choice([1, 1, 1, given])
    made = given if groups > 1 else made
    batch, _, *sides = _batch_of_images(draw, max(given, made), rank)
    size, stride = draw.choice([1, 3, 3, 5 if rank < 3 else 3]), draw.choice([1, 1, 2])
    x = draw.images(batch, given, *sides)
    return _layer(draw, f"Conv{rank}d", x, given, made, size, stride, size // 2, groups=groups)


def norm(draw: Draw) -> Case:
    name = draw.choice(["LayerNorm", "RMSNorm", "BatchNorm2d", "GroupNorm", "InstanceNorm2d"])
    width = draw.between(8, 16 if draw.small else 4096)
    if name in ("LayerNorm", "RMSNorm"):
        return _layer(draw, name, draw.tensor(draw.rest(width), width), width, eps=1e-5)
    channels = 4 * draw.between(2, 2 if draw.small else 128)
    sizes = (4, channels) if name == "GroupNorm" else (channels,)
    return _layer(draw, name, draw.images(*_batch_of_images(draw, channels, 2)), *sizes)


def pool(draw: Draw) -> Case:
    draw.elements //= 2
    x = draw.images(*_batch_of_images(draw, draw.between(3, 8 if draw.small else 256), 2))
    name = draw.choice(["MaxPool2d", "AvgPool2d", "AdaptiveAvgPool2d", "Upsample"])
    if name == "Upsample":
        return _layer(draw, name, x, scale_factor=2, mode=draw.choice(["nearest", "bilinear"]))
    sizes = [(1,), (3,)] if name == "AdaptiveAvgPool2d" else [(2,), (3, 2, 1)]
    return _layer(draw, name, x, *draw.choice(sizes))


def grid_sample(draw: Draw) -> Case:
    # A 16-bit coordinate may round into the next pixel, so such results cannot be compared.
    draw.dtype, draw.elements = "float32", draw.elements // 4
    batch, channels, *sides = _batch_of_images(draw, draw.between(3, 8 if draw.small else 64), 2)
    mode = draw.choice(["zeros", "border"])
    return draw.case(
        f"grid_sample {mode}",
        [draw.images(batch, channels, *sides), draw.plain(batch, *sides, 2)],
        lambda t, x, grid: t.nn.functional.grid_sample(x, grid / 2, "bilinear", mode, False),
    )


def embedding_bag(draw: Draw) -> Case:
    width, length = draw.between(8, 16 if draw.small else 256), draw.between(2, 32)
    rows, mode = draw.rest(width), draw.choice(["sum", "mean"])
    return draw.case(
        f"embedding_bag {mode}",
        [draw.plain(rows, width), draw.indices(rows, draw.rest(length, width), length)],
        lambda t, table, bags: t.nn.functional.embedding_bag(bags, table, mode=mode),
    )


def ctc_loss(draw: Draw) -> Case:
    draw.dtype = "float32"  # PyTorch has no other on a GPU.
    steps, classes = draw.between(16, 16 if draw.small else 400), draw.between(8, 128)
    batch, length = draw.rest(steps, classes, most=128), steps // 4

    def run(t: Any, logits: Any, targets: Any) -> Any:
        lengths = [steps] * batch, [length] * batch
        return t.nn.functional.ctc_loss(logits.log_softmax(2), targets + 1, *lengths)

    inputs = [draw.plain(steps, batch, classes), draw.indices(classes - 1, batch, length)]
    return draw.case("ctc_loss", inputs, run)


def attention(draw: Draw) -> Case:
    width, heads = draw.choice([32, 64, 64, 128]), draw.randint(1, 2 if draw.small else 12)
    length, causal = draw.between(8, min(draw.elements / width / heads, 1024)), draw.random() < 0.5
    shape = (draw.rest(4, heads, length, width), heads, length, width)
    return draw.case(
        f"{'causal ' * causal}attention",
        [Input(shape, draw.dtype, draw.choice([(), (0, 2, 1, 3)]))] * 3,
        lambda t, *qkv: t.nn.functional.scaled_dot_product_attention(*qkv, is_causal=causal),
    )


def recurrent(draw: Draw) -> Case:
    if draw.dtype == "bfloat16":  # PyTorch is far slower in it, and its autocast takes float16.
        draw.dtype = "float16"
    given, width = (draw.between(8, 8 if draw.small else 512) for _ in "ih")
    steps = draw.between(2, 4 if draw.small else 200)
    x = draw.plain(steps, draw.rest(16, steps, width, most=256), given)
    name, layers = draw.choice(["RNN", "GRU", "LSTM"]), draw.randint(1, 2)
    return _layer(draw, name, x, given, width, layers, bidirectional=draw.random() < 0.25)


def loss(draw: Draw) -> Case:
    if draw.dtype == "float16":  # The gradients of a mean of so many terms would vanish.
        draw.dtype = "bfloat16"
    name = draw.choice(["cross_entropy", "cross_entropy", "mse_loss", "smooth_l1_loss"])
    if name == "cross_entropy":
        classes = draw.between(2, min(draw.elements / 8, 50_000))
        places = draw.choice([(), (draw.between(2, (draw.elements / classes) ** 0.5),)])
        batch = draw.rest(classes, *places)
        inputs = [draw.tensor(batch, classes, *places), draw.indices(classes, batch, *places)]
    else:
        shape = draw.shape()
        inputs = [draw.tensor(*shape), draw.tensor(*shape)]
    return draw.case(name, inputs, lambda t, x, y: getattr(t.nn.functional, name)(x, y))


def optimizer(draw: Draw) -> Case:
    name, count = draw.choice(["SGD", "Adam", "AdamW", "RMSprop"]), draw.between(2, 100)

    def setup(t: Any, *weights: Any) -> Any:
        for weight in weights:
            weight.grad = weight.clone()
        return getattr(t.optim, name)(weights, lr=0.1)

    def run(t: Any, stepper: Any, *weights: Any) -> Any:
        stepper.step()
        return weights

    inputs = [Input((draw.between(2, 6 * draw.elements / count),), "float32") for _ in range(count)]
    return Case(f"{name} step of {count}", inputs, run, setup, backward=False)


def data_loader(draw: Draw) -> Case:
    width, batch = draw.between(4, 8 if draw.small else 4096), draw.between(8, 256)
    count = draw.rest(width, most=4096)

    def setup(t: Any, *columns: Any) -> Any:
        data = t.utils.data
        return data.DataLoader(data.TensorDataset(*(x.cpu() for x in columns)), batch_size=batch)

    def run(t: Any, loader: Any, *columns: Any) -> Any:
        return [[x.to(columns[0].device) for x in items] for items in loader][-1]

    inputs = [Input((count, width), "float32"), draw.indices(10, count)]
    return Case(
        f"DataLoader of batches of {batch}", inputs, run, setup, backward=False, on_host=True
    )


def files(draw: Draw) -> Case:
    count = draw.between(2, 100)

    def run(t: Any, *tensors: Any) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "tensors")
            t.save({str(i): x for i, x in enumerate(tensors)}, path)
            with path.open("rb") as saved:  # Mezzo's `save` waits for the disk, and PyTorch's not.
                os.fsync(saved.fileno())
            return list(t.load(path).values())

    inputs = [draw.plain(draw.rest(4, count))] * count
    return draw.case(f"save and load {count}", inputs, run, backward=False, on_host=True)


def cpp_calls(draw: Draw) -> Case:
    """A model so small that its time is that of its calls, which Mezzo makes from C++."""
    words, width = draw.between(16, 200), draw.between(8, 64)

    def setup(t: Any, tokens: Any) -> Any:
        if t.__name__ == "mezzo":
            return t.models.LstmLm(words, width, 1, dropout=0.0)
        nn = t.nn
        layers = nn.Embedding(words, width), nn.LSTM(width, width), nn.Linear(width, words)
        return nn.ModuleDict(zip(("word", "lstm", "out"), layers, strict=True))

    def run(t: Any, model: Any, tokens: Any) -> Any:
        if t.__name__ == "mezzo":
            return model(tokens)[0]
        return model.out(model.lstm(model.word(tokens))[0])

    inputs = [draw.indices(words, draw.between(2, 8), draw.between(2, 16))]
    return draw.case(f"LstmLm({words}, {width}) in C++", inputs, run, setup=setup, on_host=True)


FAMILIES = (
    linear, convolution, norm, pool, grid_sample, embedding_bag, attention, recurrent, loss,
    ctc_loss, optimizer, data_loader, files, cpp_calls,
)  # fmt: skip

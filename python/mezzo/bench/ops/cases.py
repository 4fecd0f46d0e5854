"""What a case is, and the random choices that make one. A case never names a library."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Input:
    """Normal noise, or with `below` integers from zero up to that."""

    shape: Shape
    dtype: str
    #: The dimensions from the outermost in memory to the innermost. Empty for row-major.
    order: Shape = ()
    #: How many unused elements follow each run of memory.
    gap: int = 0
    below: int = 0

    def __str__(self) -> str:
        order = f" order {''.join(map(str, self.order))}" if self.order else ""
        return f"{self.dtype}{list(self.shape)}{order}{' sliced' if self.gap else ''}"


@dataclass(frozen=True)
class Case:
    name: str
    inputs: Sequence[Input]
    #: Takes the library, the result of `setup` if there is one, and the inputs.
    run: Callable[..., Any]
    #: Takes the library and the inputs, and is not timed. A module gets the case's dtype.
    setup: Callable[..., Any] | None = None
    dtype: str = "float32"
    backward: bool = True
    #: With "ties", a gradient may reach any of several equal values. With "noise", only the
    #: results' sizes can agree.
    freedom: Literal["none", "ties", "noise"] = "none"
    #: Work that the host does, which has no bandwidth limit worth stating.
    on_host: bool = False

    def __str__(self) -> str:
        shown = [str(x) for x in self.inputs[:2]] + ["..."] * (len(self.inputs) > 2)
        return f"{self.name}: {', '.join(shown)}"


class Draw(random.Random):
    """The choices of one case. All its tensors have about `elements` elements."""

    def __init__(self, seed: str, small: bool) -> None:
        super().__init__(seed)
        self.small = small
        bits = self.choice([(10, 16), (18, 23), (23, 26), (23, 26)])
        self.elements = int(2 ** self.uniform(*((7, 11) if small else bits)))
        self.dtype = self.choice(["float32", "float32", "bfloat16", "bfloat16", "float16"])

    def size(self, about: float) -> int:
        """A power of two, a multiple of eight or an odd number."""
        about = max(about, 2)
        odd = int(about) | 1
        eights = round(about / 8) * 8 or round(about)
        return self.choice([1 << round(math.log2(about)), eights, odd])

    def between(self, least: float, most: float) -> int:
        return self.size(math.exp(self.uniform(math.log(least), math.log(max(least, most)))))

    def rest(self, *sizes: int, most: int = 1 << 30) -> int:
        """The size that brings `sizes` up to the case's number of elements."""
        return self.size(min(self.elements / math.prod(sizes), most))

    def shape(self, least_rank: int = 1, most_rank: int = 4) -> Shape:
        shares = [self.uniform(0.15, 1) for _ in range(self.randint(least_rank, most_rank))]
        sizes = [self.size(self.elements ** (share / sum(shares))) for share in shares[1:]]
        sizes.insert(self.randint(0, len(sizes)), self.rest(*sizes))
        return tuple(sizes)

    def axis(self, shape: Shape) -> int:
        return self.randrange(len(shape))

    def tensor(self, *shape: int) -> Input:
        """Row-major half the time, and otherwise permuted or a slice of a wider tensor."""
        kind = self.choice(["plain", "plain", "plain", "permuted", "permuted", "sliced"])
        order = self.sample(range(len(shape)), len(shape))
        if kind == "permuted" and order != sorted(order):
            return Input(shape, self.dtype, tuple(order))
        return Input(shape, self.dtype, gap=self.choice([1, 8]) if kind == "sliced" else 0)

    def plain(self, *shape: int) -> Input:
        return Input(shape, self.dtype)

    def images(self, *shape: int) -> Input:
        """Channels first or last."""
        return Input(shape, self.dtype, self.choice([(), (0, *range(2, len(shape)), 1)]))

    def indices(self, below: int, *shape: int) -> Input:
        return Input(shape, "int64", below=below)

    def case(
        self, name: str, inputs: Sequence[Input], run: Callable[..., Any], **more: Any
    ) -> Case:
        return Case(name, inputs, run, dtype=self.dtype, **more)

    def one_of(
        self,
        runs: dict[str, Callable[..., Any]],
        inputs: Sequence[Input],
        note: str = "",
        **more: Any,
    ) -> Case:
        name = self.choice(list(runs))
        return self.case(f"{name} {note}".strip(), inputs, runs[name], **more)


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])

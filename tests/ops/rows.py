"""What a row of the op table is. The rows are in table/, in a file for each family of ops."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

FLOATS = ("float64", "float32", "float16", "bfloat16")
INTEGERS = ("int64", "int32", "uint8")
NUMBERS = FLOATS + INTEGERS
EVERY = (*NUMBERS, "bool")

# A size that is 3 as a rule, and 0 in the test of empty inputs.
N = -1


@dataclass(frozen=True, init=False)
class In:
    """A random input. It has the dtype under test, unless it names its own."""

    shape: tuple[int, ...]
    low: float
    high: float
    dtype: str | None
    grad: bool

    def __init__(self, *shape, low=-2.0, high=2.0, dtype=None, grad=True):
        vars(self).update(shape=shape, low=low, high=high, dtype=dtype, grad=grad)


def index(*shape, below, low=0):
    return In(*shape, low=low, high=below, dtype="int64")


def mask(*shape):
    return In(*shape, dtype="bool")


def functional(name, *arguments, **options):
    """Calls nn.functional.name with the inputs, then the arguments."""
    return lambda t, *inputs: getattr(t.nn.functional, name)(*inputs, *arguments, **options)


@dataclass(frozen=True)
class Row:
    """`call(t, *inputs)` runs with `t` as mezzo and as torch, and returns one tensor or several."""

    # The declared op that the row covers, then any words that tell rows apart.
    name: str
    call: Callable
    inputs: list[In]
    dtypes: tuple[str, ...] = FLOATS
    # Whether the other dtypes must be refused, or are just not compared.
    refuses_others: bool = False
    # How many roundings to the dtype the result may be off by, beyond the usual few.
    roundings: float = 1
    # False where finite differences say nothing, as through a cast or a detach.
    smooth: bool = True


def all_rows():
    files = sorted((Path(__file__).parent / "table").glob("*.py"))
    return [row for f in files for row in importlib.import_module(f"tests.ops.table.{f.stem}").ROWS]

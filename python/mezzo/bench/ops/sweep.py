"""Drawing a seed's cases, compiling their kernels, and summing their results up."""

import contextlib
import multiprocessing
import os
import shutil
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import mezzo
from mezzo.bench.ops import layer_families, tensor_families
from mezzo.bench.ops.cases import Case, Draw
from mezzo.bench.ops.measure import Result, Trial

FAMILIES = {draw.__name__: draw for draw in (*tensor_families.FAMILIES, *layer_families.FAMILIES)}
#: Below this, a time is mostly the host's, and varies from run to run.
SHORT_MS = 0.1


@dataclass(frozen=True)
class Key:
    """Names a case, in any process and whatever else is drawn."""

    seed: int
    family: str
    number: int
    small: bool

    def case(self) -> Case:
        return FAMILIES[self.family](Draw(f"{self.seed} {self.family} {self.number}", self.small))


def keys_of(seed: int, families: Sequence[str], count: int, small: bool) -> list[Key]:
    """The families take turns."""
    return [Key(seed, families[i % len(families)], i // len(families), small) for i in range(count)]


def _run_once(key: Key) -> None:
    with contextlib.suppress(Exception):  # The timed run meets the same error, and reports it.
        Trial(mezzo, key.case(), "cuda")
    mezzo.cuda.empty_cache()


@contextlib.contextmanager
def kernels_compiled(keys: Sequence[Key], jobs: int) -> Iterator[None]:
    """Runs the cases in many processes first, to fill a cache that lasts for the context."""
    with tempfile.TemporaryDirectory() as cache:
        outer = os.environ.get("MEZZO_CACHE_DIR")
        os.environ["MEZZO_CACHE_DIR"] = cache
        try:
            with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
                list(pool.map(_run_once, keys))
            # Kernels were chosen by timings on a crowded GPU, so they are chosen again.
            shutil.rmtree(Path(cache, "plans"), ignore_errors=True)
            yield
        finally:
            del os.environ["MEZZO_CACHE_DIR"]
            os.environ.update({} if outer is None else {"MEZZO_CACHE_DIR": outer})


HEADING = f"{'Mezzo':>9} {'PyTorch':>9} {'limit':>7} {'ratio':>6}  (ms, forward and backward)"


def line_of(result: Result) -> str:
    limit = "-" if result.limit_ms is None else f"{result.limit_ms:.3f}"
    times = f"{result.mezzo_ms:9.3f} {result.pytorch_ms:9.3f} {limit:>7} {result.ratio:6.2f}"
    return f"{times}  {result.case}" + (f"  FAILED: {result.fault}" if result.fault else "")


def _speed(results: Sequence[Result]) -> float:
    return 1 / statistics.geometric_mean(result.ratio for result in results)


def summary_of(results: Sequence[Result]) -> str:
    sound = [result for result in results if not result.fault]
    lines = [f"{len(results)} cases, of which {len(results) - len(sound)} failed."]
    if sound:
        slow = sorted((r for r in sound if r.ratio > 1.25), key=lambda r: -r.ratio)
        cliffs = [r for r in slow if r.ratio > 1.5 and r.mezzo_ms > SHORT_MS]
        speeds = (
            f"{family} {_speed([r for r in sound if r.family == family]):.2f}"
            for family in dict.fromkeys(r.family for r in sound)
        )
        lines += [
            f"Speed as a multiple of PyTorch's, by the geometric mean: {_speed(sound):.2f}",
            f"By family: {', '.join(speeds)}",
            f"Over 1.5 times PyTorch's time and over {SHORT_MS} ms: {len(cliffs)}",
            f"Over 1.25 times PyTorch's time: {len(slow)}",
            *map(line_of, slow),
        ]
    return "\n".join(lines + [line_of(result) for result in results if result.fault])

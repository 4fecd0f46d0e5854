"""Times batched GEMMs of which one size is 1, in each dtype, and prints a JSON line for each.

    python sweep_thin.py

Times are microseconds for one GEMM, among many that follow each other in a captured step. The
exit status is 1 if a 16-bit GEMM is slower than the float32 one, by more than timings vary.
"""

import json
import sys
from collections.abc import Callable

from sweep_recurrent import milliseconds

import mezzo

# The batch, and the rows and columns of each matrix.
SIZES = [
    (400, 100, 64),
    (400, 99, 65),
    (400, 1000, 64),
    (32, 50, 1024),
    (1, 2048, 2048),
    (70000, 4, 8),
]
FORMS = ("matrix vector", "vector matrix", "outer")
DTYPES = ("float32", "float16", "bfloat16")
REPEATS = 50
MOST_RATIO = 1.05


def captured(form: str, sizes: tuple[int, int, int], dtype: str) -> Callable[[], object]:
    batch, rows, columns = sizes
    matrix, row, column = (batch, rows, columns), (batch, 1, columns), (batch, rows, 1)
    shapes = {
        "matrix vector": (matrix, (batch, columns, 1)),
        "vector matrix": ((batch, 1, rows), matrix),
        "outer": (column, row),
    }
    a, b = (mezzo.randn(*s, device="cuda").to(getattr(mezzo, dtype)) for s in shapes[form])

    def repeat() -> None:
        for _ in range(REPEATS):
            mezzo.bmm(a, b)

    step = mezzo.capture(repeat, disable=mezzo._C.capture_passes())
    for _ in range(4):
        step()
    return step


def main() -> int:
    passed = True
    for sizes in SIZES:
        for form in FORMS:
            times = {d: milliseconds(captured(form, sizes, d)) * 1e3 / REPEATS for d in DTYPES}
            ok = max(times.values()) <= MOST_RATIO * times["float32"]
            rounded = {dtype: round(time, 2) for dtype, time in times.items()}
            print(json.dumps({"form": form, "sizes": sizes, **rounded, "ok": ok}), flush=True)
            passed &= ok
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())

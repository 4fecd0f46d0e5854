"""One's own CUDA and CPU kernels, from source text. See docs/cpp.md."""

import ctypes
import math
from collections.abc import Sequence
from typing import NamedTuple

from mezzo import _C
from mezzo._C import Tensor
from mezzo.utils._toolchain import Toolchain, cache_folder

__all__ = ["Kernel", "written"]


class written(NamedTuple):
    """Marks a tensor that a kernel writes. It gets any other as a pointer to constant elements."""

    tensor: Tensor


Value = Tensor | float | None

# The types and conversions of cuda/custom_kernel.cuh, for the CPU's compiler.
_CPU_START = """
#include <bit>
#include <cmath>
#include <cstdint>
#ifdef __FLT16_MAX__
using float16_t = _Float16;
#endif
struct bfloat16_t {
  uint16_t bits;
  bfloat16_t() = default;
  bfloat16_t(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    bits = value != value ? 0x7FC0 : (wide + 0x7FFF + (wide >> 16 & 1)) >> 16;
  }
  operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
  bfloat16_t& operator+=(float other) { return *this = *this + other; }
  bfloat16_t& operator-=(float other) { return *this = *this - other; }
  bfloat16_t& operator*=(float other) { return *this = *this * other; }
  bfloat16_t& operator/=(float other) { return *this = *this / other; }
};
"""
_ELEMENT_TYPES = {"bool": "bool", "float32": "float", "float64": "double"}


def _cpu_arguments(arguments: Sequence[tuple[Value, bool]]) -> str:
    """C++ that reads each argument from the array `words`."""
    has_doubles = any(isinstance(x, Tensor) and x.dtype is _C.float64 for x, _ in arguments)
    texts = []
    for i, (value, is_written) in enumerate(arguments):
        if isinstance(value, Tensor):
            dtype = str(value.dtype).rpartition(".")[2]
            element = _ELEMENT_TYPES.get(dtype, f"{dtype}_t")
            texts.append(f"({'' if is_written else 'const '}{element}*)words[{i}]")
        elif value is None:
            texts.append("nullptr")
        elif isinstance(value, int):
            texts.append(f"({'bool' if isinstance(value, bool) else 'int64_t'})words[{i}]")
        else:
            texts.append(
                f"({'double' if has_doubles else 'float'})std::bit_cast<double>(words[{i}])"
            )
    return ", ".join(texts)


def _checked(name: str, argument: object) -> tuple[Value, bool]:
    if isinstance(argument, written) and isinstance(argument.tensor, Tensor):
        return argument.tensor, True
    if argument is None or isinstance(argument, Tensor | int | float):
        return argument, False
    raise TypeError(
        f"{name}: an argument is a tensor, written(tensor), an int, a float or None, "
        f"but got a {type(argument).__name__}"
    )


class Kernel:
    """A function called `name`: a `__global__` one in `cuda`, and a plain C++ one in `cpu`.

    Each is compiled at its first call with a set of dtypes, so it may be a template. Make a kernel
    once and keep it, as a captured step knows it by its identity.
    """

    def __init__(self, name: str, cuda: str = "", cpu: str = "") -> None:
        self.name, self._cpu_source = name, cpu
        self._on_gpu = _C.Kernel(name, cuda, 0)
        self._on_cpu: dict[str, _C.Kernel] = {}

    def _compiled_for_cpu(self, arguments: str) -> _C.Kernel:
        if arguments not in self._on_cpu:
            text = (
                f'{_CPU_START}#line 1 "{self.name}"\n{self._cpu_source}\n'
                'extern "C" [[gnu::visibility("default")]] void mezzo_entry(const int64_t* words) '
                f"{{ {self.name}({arguments}); }}\n"
            )
            toolchain = Toolchain(cache_folder())
            library = toolchain.library(self.name, [toolchain.source_file(self.name, ".cpp", text)])
            entry = ctypes.cast(ctypes.CDLL(str(library)).mezzo_entry, ctypes.c_void_p)
            self._on_cpu[arguments] = _C.Kernel(self.name, "", entry.value or 0)
        return self._on_cpu[arguments]

    def __call__(
        self,
        *arguments: Value | written,
        blocks: int | Sequence[int] | None = None,
        threads: int | Sequence[int] = 256,
        shared_bytes: int = 0,
    ) -> None:
        """Runs the kernel, which sees all tensors contiguous, and None as a null pointer.

        By default there are enough `blocks` for a thread for each element of the first output.
        """
        given = [_checked(self.name, argument) for argument in arguments]
        output = next((x.tensor for x in arguments if isinstance(x, written)), None)
        if blocks is None:
            if not isinstance(threads, int):
                raise ValueError(f"{self.name}: threads in several dimensions need `blocks` too")
            blocks = 1 if output is None else math.ceil(math.prod(output.shape) / max(threads, 1))
        kernel = self._on_gpu
        if output is not None and output.is_cpu and self._cpu_source:
            kernel = self._compiled_for_cpu(_cpu_arguments(given))
        kernel.run(blocks, threads, shared_bytes, given)

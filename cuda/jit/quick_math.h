#pragma once

#include "mezzo/cuda/jit/formula_kernel.h"

namespace mezzo::cuda {

/// The `Formula` of a kernel that arithmetic would otherwise hold up. It takes the functions of
/// cuda/jit/quick_math.cuh if all that it stores has 16 bits.
inline std::string quick_source(const FormulaKernel& kernel, const Tensors& stored) {
  if (!std::ranges::all_of(stored, [](const Tensor& x) { return is_half(x.dtype()); }))
    return kernel.source();
  return concat(include("quick_math.cuh"), "namespace quick {\n", kernel.source(),
                "}\nusing quick::Formula;\n");
}

}  // namespace mezzo::cuda

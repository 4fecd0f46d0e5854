#pragma once

#include <functional>

#include "mezzo/core/primitives/region.h"

/// Work on other rows than it was recorded with. `cut(x, dim)` replaces each tensor that has them.
namespace mezzo {

using RowCutter = std::function<void(Tensor& x, int dim)>;

/// For a formula over a matrix of so many rows.
inline void cut_rows(Formula& formula, int64_t rows, const RowCutter& cut) {
  for (Operand& read : formula.operands) {
    if (read.is_tensor() && read.tensor.dim() == 2 && read.tensor.size(0) == rows)
      cut(read.tensor, 0);
  }
}

inline prim::Matmul with_rows_cut(prim::Matmul gemm, bool sums_over_rows, const RowCutter& cut) {
  cut(gemm.a, sums_over_rows ? 1 : 0);
  cut(sums_over_rows ? gemm.b : gemm.out, 0);
  return gemm;
}

/// For the region of a loss.
inline prim::Region with_rows_cut(prim::Region region, const RowCutter& cut) {
  auto& loss = std::get<prim::CrossEntropy>(region.anchor);
  cut_rows(region.epilogue, loss.logits.size(0), cut);
  for (Tensor* x : {&loss.logits, &loss.targets, &loss.losses, &loss.peaks, &loss.log_sums,
                    &loss.spreads, region.stored.data()}) {
    if (x->defined()) cut(*x, 0);
  }
  return region;
}

}  // namespace mezzo

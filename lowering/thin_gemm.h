#pragma once

#include "mezzo/core/primitives/basic.h"

namespace mezzo {

/// A GEMM with a vector on one side, in the one form that all such GEMMs have:
/// out[i, j] = the sum over k of matrix[i, j, k] vector[i, k], for each entry i of a batch.
struct ThinGemm {
  Tensor matrix, vector, out;
  /// Optional, and shaped like `out`, by broadcasting.
  Tensor bias;
  bool accumulate = false;

  /// Nothing unless the GEMM is thin, and its matrix lies along one of its dimensions.
  static std::optional<ThinGemm> of(const prim::Matmul& gemm);

  /// Whether each result is the dot product of `vector` and a run of memory. Otherwise the results
  /// are a weighted sum of such runs.
  bool takes_dots() const { return matrix.stride(2) == 1 && vector.stride(1) == 1; }
};

}  // namespace mezzo

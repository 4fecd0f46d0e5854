#pragma once

#include "mezzo/core/primitives/basic.h"

namespace mezzo::prim {

/// A matrix in 8 bits. Tensor cores take those only along the summed dimension, so the three GEMMs
/// of a layer need each operand in both layouts.
struct Float8Matrix {
  /// Every size of a ScaledMatmul is a multiple of this, but for the rows of its result.
  static constexpr int64_t kMultiple = 16;

  /// Contiguous, and either may be absent. The transpose has zeros up to a multiple of kMultiple.
  Tensor values, transposed;
  /// The float32 scalar by which to multiply them; see core/float8_scale.h. It follows from this
  /// matrix alone, so no value saturates. It is NaN if any value is not finite.
  Tensor scale;

  DType dtype() const { return (values.defined() ? values : transposed).dtype(); }
};

/// Evaluates a float32 formula over a matrix. Its first results are stored as a Map's are, the next
/// are cast to one 8-bit format, and the rest are summed over the rows. No output is an operand.
struct Quantize {
  static constexpr const char* kName = "quantize";
  static constexpr size_t kMostCasts = 2;
  Formula formula;
  Shape shape;
  Tensors stored;
  std::vector<Float8Matrix> casts;
  /// Contiguous float32 [columns].
  Tensors column_sums;

  void visit(Fields& fields) {
    fields.settings(shape, stored.size(), casts.size());
    fields.read(formula);
    fields.write(stored, column_sums);
    for (Float8Matrix& cast : casts) fields.write(cast.values, cast.transposed, cast.scale);
  }
};

/// A GEMM of two 8-bit matrices, whose product is multiplied by two scalars before anything is
/// added to it. `b` is transposed, and `out` is bfloat16 or, without a bias, float32.
struct ScaledMatmul {
  static constexpr const char* kName = "scaled_matmul";
  Matmul gemm;
  Tensor a_scale, b_scale;
  /// Whether sums may stay in the tensor cores' own accumulators, which have about 14 bits.
  bool fast_accumulation = false;

  void visit(Fields& fields) {
    fields.settings(fast_accumulation);
    fields.read(a_scale, b_scale);
    gemm.visit(fields);
  }
};

/// Means its parts, in order. The product is bfloat16, and the epilogue's first operand.
struct ScaledRegion {
  static constexpr const char* kName = "scaled_matmul_and_quantize";
  ScaledMatmul anchor;
  Quantize epilogue;
  /// Whether anything else reads the product. If not, it may stay unwritten.
  bool keeps_product = true;

  void visit(Fields& fields) {
    fields.settings(keeps_product);
    anchor.visit(fields);
    epilogue.visit(fields);
  }
};

/// The service of a backend that runs these primitives.
struct Float8Support {
  virtual ~Float8Support() = default;
  /// Whether a layer of these sizes gains more from its GEMMs than its casts cost. The answer never
  /// comes from timing, so that runs repeat. Raises if this device lacks FP8.
  virtual bool speeds_up(int64_t rows, int64_t inputs, int64_t outputs) = 0;
};

using Float8Family = Family<Quantize, ScaledMatmul, ScaledRegion>;

}  // namespace mezzo::prim

#pragma once

#include "mezzo/core/primitives/map_reduce.h"
#include "mezzo/core/primitives/tall_gemms.h"

/// What passes over a recording make of neighbouring primitives. Each means its parts, in order.
namespace mezzo::prim {

/// A GEMM, and then a ReLU of its result, in place.
struct RectifiedMatmul : Matmul {
  static constexpr const char* kName = "rectified_matmul";

  Map rectification() const {
    return {formula([](Expr x) { return maximum(x, 0); }, out), {out}};
  }
};

/// A GEMM of two 16-bit matrices, and then a map of its result, such as an activation or its
/// gradient. The map writes no memory that either part reads.
struct MatmulAndMap {
  static constexpr const char* kName = "matmul_and_map";
  /// It adds to nothing, and its result is contiguous.
  Matmul gemm;
  /// In float32, over the result's shape. Its first operand is a blank that stands for the result.
  Formula formula;
  /// The formula's first results are stored, and the others summed over the rows, as [1, columns].
  Tensors stored, column_sums;
  /// Whether anything else reads the GEMM's result. If not, it may stay unwritten.
  bool keeps_result = true;

  Formula reading_result() const {
    Formula whole = formula;
    whole.operands[0] = gemm.out;
    return whole;
  }
  /// Gives `run` the second part: a Map, or a MapReduce.
  template <class Run>
  void with_map(const Run& run) const {
    if (column_sums.empty()) return run(Map{reading_result(), stored});
    run(MapReduce{{Reduction::kSum, reading_result(), gemm.out.shape(), column_sums}, stored});
  }
  void visit(Fields& fields) {
    gemm.visit(fields);
    fields.settings(keeps_result, stored.size());
    fields.read(formula);
    fields.write(stored, column_sums);
  }
};

/// A loss, and then a map over the logits, such as their gradient, while each row is in the cache.
/// The map may read the loss's outputs of its own row.
struct CrossEntropyAndMap {
  static constexpr const char* kName = "cross_entropy_and_map";
  CrossEntropy loss;
  Map map;
  /// Whether the map is known to give zeros in ignored rows, whose logits then need not be read.
  bool is_zero_if_ignored = false;

  void visit(Fields& fields) {
    fields.settings(is_zero_if_ignored);
    loss.visit(fields);
    map.visit(fields);
  }
};

using FusedFamily = Family<RectifiedMatmul, MatmulAndMap, TallGemms, CrossEntropyAndMap>;

}  // namespace mezzo::prim

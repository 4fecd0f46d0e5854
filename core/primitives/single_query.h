#pragma once

#include "mezzo/core/primitives/row_passes.h"

namespace mezzo::prim {

/// Attention with one query for each entry of a batch, or its gradient. It means its parts, in
/// order: keys times a vector; passes over each entry's scores, such as a masked softmax; and the
/// values, weighted by what those give.
struct SingleQueryAttention {
  static constexpr const char* kName = "single_query_attention";
  static constexpr int64_t kMostKeys = 1024;

  /// A ThinGemm that takes dots, with no bias. It does not accumulate.
  Matmul score;
  /// In float32, over [batch, keys], with no column sums. Operands are numbers, or tensors with two
  /// dimensions.
  RowPasses weigh;
  /// A ThinGemm that takes no dots, whose vector is an output of `weigh`'s map.
  Matmul blend;

  void visit(Fields& fields) {
    score.visit(fields);
    weigh.visit(fields);
    blend.visit(fields);
  }
};

using SingleQueryFamily = Family<SingleQueryAttention>;

}  // namespace mezzo::prim

#pragma once

#include "mezzo/core/fields.h"

namespace mezzo::prim {

/// For each of `rows` [count, width], the first of `codes` [at least 1, width] that is nearest to
/// it. Distances are taken in the codes' dtype, float32 or float64, and are never stored. One that
/// is not finite loses; a row that has no other gets code 0.
struct NearestCode {
  static constexpr const char* kName = "nearest_code";
  /// Both contiguous.
  Tensor rows, codes;
  /// Contiguous int64 [count].
  Tensor nearest;

  void visit(Fields& fields) {
    fields.read(rows, codes);
    fields.write(nearest);
  }
};

using NearestCodeFamily = Family<NearestCode>;

}  // namespace mezzo::prim

#pragma once

#include "mezzo/core/fields.h"

namespace mezzo::prim {

/// Sorts each row of contiguous [rows, length] tensors. Equal values keep their order, and NaN is
/// the largest value.
struct Sort {
  static constexpr const char* kName = "sort";
  Tensor source;
  bool descending = false;
  /// In the dtype of `source`.
  Tensor values;
  /// int64: where in its row each value was.
  Tensor positions;

  void visit(Fields& fields) {
    fields.settings(descending);
    fields.read(source);
    fields.write(values, positions);
  }
};

/// Running sums or products along the middle dimension of contiguous [outer, length, inner]
/// tensors, in at least the compute type of `out`.
struct Scan {
  static constexpr const char* kName = "scan";
  Tensor source;
  bool multiplies = false;
  Tensor out;

  void visit(Fields& fields) {
    fields.settings(multiplies);
    fields.read(source);
    fields.write(out);
  }
};

using OrderingFamily = Family<Sort, Scan>;

}  // namespace mezzo::prim

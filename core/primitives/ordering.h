#pragma once

#include "mezzo/core/fields.h"

namespace mezzo::prim {

/// Sorts each row of a contiguous [rows, length] tensor, and keeps the `count` values from rank
/// `first` on. Equal values keep their order, and NaN is the largest value.
struct Sort {
  static constexpr const char* kName = "sort";
  Tensor source;
  bool descending = false;
  /// Contiguous [rows, count], in the dtype of `source`.
  Tensor values;
  /// Likewise, but int64: where in its row each value was.
  Tensor positions;
  int64_t first = 0;

  void visit(Fields& fields) {
    fields.settings(descending, first);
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
  /// From the last element to the first.
  bool reverse = false;

  void visit(Fields& fields) {
    fields.settings(multiplies, reverse);
    fields.read(source);
    fields.write(out);
  }
};

/// Lists where a contiguous tensor of at least one dimension is not zero, in row-major order.
struct Nonzero {
  static constexpr const char* kName = "nonzero";
  static constexpr int64_t kSegment = 1024;
  Tensor source;
  /// int64: how many such elements there are up to the end of each run of kSegment.
  Tensor ends;
  /// Contiguous int64 [count, rank].
  Tensor coordinates;

  void visit(Fields& fields) {
    fields.read(source, ends);
    fields.write(coordinates);
  }
};

/// Counts the entries of a sorted row that lie below each of some values, or with `right` not above
/// them. NaN lies above all. Tensors are contiguous matrices with the same number of rows.
struct Search {
  static constexpr const char* kName = "search";
  /// Of one dtype.
  Tensor sorted, values;
  bool right = false;
  /// int64, in the shape of `values`.
  Tensor counts;

  void visit(Fields& fields) {
    fields.settings(right);
    fields.read(sorted, values);
    fields.write(counts);
  }
};

using OrderingFamily = Family<Sort, Scan, Nonzero, Search>;

}  // namespace mezzo::prim

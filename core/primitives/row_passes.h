#pragma once

#include "mezzo/core/primitives/basic.h"

namespace mezzo::prim {

/// Sums or maxima along the same dimensions of one shape, in order, and then a map over that shape:
/// softmax, layer norm and their gradients. Each pass may read the totals of those before it. As a
/// row needs only its own totals, a GPU runs all the passes in one launch, with the row in cache.
struct RowPasses {
  static constexpr const char* kName = "row_passes";
  std::vector<Reduce> reductions;
  Map map;
  /// Sums over all the rows, with a scale of 1, taken between the reductions and the map.
  std::vector<Reduce> column_sums;

  void visit(Fields& fields) {
    for (Reduce& reduce : reductions) reduce.visit(fields);
    for (Reduce& reduce : column_sums) reduce.visit(fields);
    map.visit(fields);
  }
};

using RowPassesFamily = Family<RowPasses>;

}  // namespace mezzo::prim

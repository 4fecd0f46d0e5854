#pragma once

#include "mezzo/core/primitives/basic.h"

namespace mezzo::prim {

/// A reduction and the maps on either side of it, in one pass over memory: a gradient with its sums
/// over each channel, say, and the coefficients that follow from them. It finds no positions.
struct MapReduce {
  static constexpr const char* kName = "map_reduce";
  /// Its formula has a result for each of `stored`, and then one for each of its own outputs.
  Reduce reduce;
  /// Of the reduction's shape, and written as a Map's outputs are.
  Tensors stored;
  /// Runs last, unless it has no outputs. They have the shape of the totals, which it may read
  /// element for element. Its operands are tensors and numbers, and it shares no other memory with
  /// the rest, unless both only read it.
  Map finish;

  void visit(Fields& fields) {
    reduce.visit(fields);
    fields.write(stored);
    if (!finish.outputs.empty()) finish.visit(fields);
  }
};

using MapReduceFamily = Family<MapReduce>;

}  // namespace mezzo::prim

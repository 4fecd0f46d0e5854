#pragma once

#include "mezzo/core/primitives/basic.h"

/// What passes over a recording make of neighbouring primitives. Each means its parts, in order.
namespace mezzo::prim {

/// A product, and then a ReLU of its result, in place.
struct RectifiedMatmul : Matmul {
  static constexpr const char* kName = "rectified_matmul";

  Map rectification() const {
    return {formula([](Expr x) { return maximum(x, 0); }, out), {out}};
  }
};

/// A loss, and then a map over the logits, such as their gradient, while each row is in the cache.
/// The map may read the loss's outputs of its own row.
struct CrossEntropyAndMap {
  static constexpr const char* kName = "cross_entropy_and_map";
  CrossEntropy loss;
  Map map;

  void visit(Fields& fields) {
    loss.visit(fields);
    map.visit(fields);
  }
};

using FusedFamily = Family<RectifiedMatmul, CrossEntropyAndMap>;

}  // namespace mezzo::prim

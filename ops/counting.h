#pragma once

#include "mezzo/core/tensor.h"

/// Ops whose shape depends on values, so that they wait for the device. None has a gradient.
namespace mezzo {

struct Unique {
  /// In ascending order.
  Tensor values;
  /// Where in `values` each element of the input is, and how often each value occurs.
  Tensor inverse, counts;
};

/// What is not asked for is left undefined.
Unique unique(const Tensor& x, bool with_inverse = true, bool with_counts = true);
/// How often each of 0, 1, 2 and so on occurs in a vector, or the sum of its `weights`.
Tensor bincount(const Tensor& x, const Tensor& weights = {}, int64_t minlength = 0);
/// Waits only if `classes` is -1, which means one more than the largest label.
Tensor one_hot(const Tensor& labels, int64_t classes = -1);

}  // namespace mezzo

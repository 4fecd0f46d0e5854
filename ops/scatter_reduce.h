#pragma once

#include "mezzo/core/tensor.h"

/// Combining the values that are sent to one place. `reduce` is "sum", "prod", "mean", "amax" or
/// "amin". Equal extremes share the gradient.
namespace mezzo {

/// Places as for `scatter`. Without `include_self`, an element of `x` counts only if nothing is
/// sent to it.
Tensor scatter_reduce(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source,
                      std::string_view reduce, bool include_self = true);
/// The same, with places as for `index_add`.
Tensor index_reduce(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source,
                    std::string_view reduce, bool include_self = true);

}  // namespace mezzo

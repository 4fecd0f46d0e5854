#pragma once

#include "mezzo/core/tensor.h"

namespace mezzo::views {

/// The rows of `x`, without those that broadcasting repeats.
inline Tensor distinct_rows(const Tensor& x) {
  Layout layout = x.layout();
  for (int d = 0; d < x.dim() - 1; ++d) {
    if (layout.strides[d] == 0) layout.shape[d] = std::min<int64_t>(layout.shape[d], 1);
  }
  return x.alias(layout);
}

}  // namespace mezzo::views

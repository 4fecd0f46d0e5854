#pragma once

#include <functional>

#include "mezzo/ops/ordering.h"

/// Running values other than sums and products, in as many steps as the length has bits.
namespace mezzo {

/// Combines each entry along `dim` with all before it. `combine(earlier, later, distance)` must be
/// associative, and gets the entries that lie `distance` apart.
Tensor scan_by_doubling(
    Tensor x, int64_t dim,
    const std::function<Tensor(const Tensor&, const Tensor&, int64_t)>& combine);

/// Of equal values, the index is that of the last.
ValuesAndIndices cummax(const Tensor& x, int64_t dim);
ValuesAndIndices cummin(const Tensor& x, int64_t dim);
Tensor logcumsumexp(const Tensor& x, int64_t dim);

}  // namespace mezzo

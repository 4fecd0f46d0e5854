#pragma once

#include "mezzo/core/tensor.h"

namespace mezzo {

/// Picks rows of `weight`. The row `padding_idx` gets no gradient.
Tensor embedding(const Tensor& indices, const Tensor& weight,
                 std::optional<int64_t> padding_idx = {});

/// Checks a padding row, and counts a negative one from the end.
std::optional<int64_t> resolve_padding_idx(std::optional<int64_t> padding_idx, int64_t rows);

}  // namespace mezzo

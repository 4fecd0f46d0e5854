#pragma once

#include "mezzo/core/tensor.h"

namespace mezzo {

enum class PadMode : uint8_t { kConstant, kReflect, kReplicate, kCircular };

/// Reads "constant", "reflect", "replicate" or "circular".
PadMode parse_pad_mode(std::string_view name);

/// `amounts` holds a pair for the last dimension, then one for the dimension before, and so on. A
/// negative amount crops. The result keeps the memory order of `x`.
Tensor pad(const Tensor& x, const Shape& amounts, PadMode mode = PadMode::kConstant,
           Scalar value = 0);

}  // namespace mezzo

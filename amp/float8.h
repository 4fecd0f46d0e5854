#pragma once

#include "mezzo/core/tensor.h"

namespace mezzo {

/// As the dtype of a policy: linear layers multiply in 8 bits, and all else is as under bfloat16.
inline constexpr DType kFloat8 = kFloat8E4M3;

namespace amp {

/// The 16-bit type of this thread's autocast region, if one is open.
std::optional<DType> half_type_in_force(DeviceType type);

/// A later layer of the region whose weight has this table's shape scores its rows, and so is an
/// output layer. The outermost float8 region starts by forgetting them.
void note_embedding(const Tensor& table);
void forget_embeddings();

/// Whether a linear layer that would take `input` in `dtype` multiplies in 8 bits on this
/// thread. In a float8 region, it raises if the device lacks FP8.
bool multiplies_in_float8(const Tensor& input, int64_t outputs, DType dtype);

}  // namespace amp
}  // namespace mezzo

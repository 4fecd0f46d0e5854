#include "mezzo/amp/float8.h"

#include <algorithm>
#include <vector>

#include "mezzo/core/modes.h"
#include "mezzo/core/primitives/float8.h"
#include "mezzo/core/services/service.h"

namespace mezzo::amp {
namespace {

thread_local std::vector<Shape> embedding_shapes;

bool is_embedding_shape(const Shape& shape) {
  return std::ranges::find(embedding_shapes, shape) != embedding_shapes.end();
}

/// Only sizes tell an output layer from a hidden one, whose width is a round number and a few times
/// that of its input.
bool could_be_hidden_layer(int64_t inputs, int64_t outputs) {
  constexpr int64_t kRound = 2 * prim::Float8Matrix::kMultiple, kMostWidening = 8, kWidest = 30'000;
  return inputs % kRound == 0 && outputs % kRound == 0 && outputs > 0 &&
         outputs <= std::min(kMostWidening * inputs, kWidest) &&
         !is_embedding_shape({outputs, inputs});
}

}  // namespace

std::optional<DType> half_type_in_force(DeviceType type) {
  const std::optional<DType>& dtype = modes().autocast_on(type);
  return dtype == kFloat8 ? kBFloat16 : dtype;
}

void note_embedding(const Tensor& table) {
  // A square one is more likely to hold positions, and has the shape of many hidden layers.
  if (modes().autocast_on(table.device().type) == kFloat8 && table.size(0) != table.size(1) &&
      !is_embedding_shape(table.shape()))
    embedding_shapes.push_back(table.shape());
}

void forget_embeddings() { embedding_shapes.clear(); }

bool multiplies_in_float8(const Tensor& input, int64_t outputs, DType dtype) {
  if (modes().autocast_on(input.device().type) != kFloat8 || input.numel() == 0) return false;
  const int64_t inputs = input.size(-1), rows = input.numel() / inputs;
  return service<prim::Float8Support>(input.device())->speeds_up(rows, inputs, outputs) &&
         dtype == kBFloat16 && could_be_hidden_layer(inputs, outputs);
}

}  // namespace mezzo::amp

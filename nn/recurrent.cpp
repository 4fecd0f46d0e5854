#include "mezzo/nn/recurrent.h"

#include <cmath>

#include "mezzo/ops/random.h"
#include "mezzo/ops/view.h"

namespace mezzo::nn {

Recurrent::Recurrent(prim::Cell cell, const RecurrentOptions& options)
    : options(options), cell_(cell) {
  MEZZO_CHECK_AS(ValueError,
                 options.input_size > 0 && options.hidden_size > 0 && options.num_layers > 0,
                 "input_size, hidden_size and num_layers must be positive, but are ",
                 options.input_size, ", ", options.hidden_size, " and ", options.num_layers);
  check_probability("dropout", options.dropout);
  const int64_t width = options.hidden_size, rows = prim::RecurrentStack{cell}.gates() * width;
  for (int64_t layer = 0; layer < options.num_layers; ++layer) {
    const auto slot = [&](const char* name, const Shape& shape) {
      return &register_parameter(concat(name, "_l", layer), empty(shape));
    };
    slots_.push_back(slot("weight_ih", {rows, layer == 0 ? options.input_size : width}));
    slots_.push_back(slot("weight_hh", {rows, width}));
    slots_.push_back(options.bias ? slot("bias_ih", {rows}) : nullptr);
    slots_.push_back(options.bias ? slot("bias_hh", {rows}) : nullptr);
  }
  reset_parameters();
}

void Recurrent::reset_parameters() {
  const double bound = 1 / std::sqrt(options.hidden_size);
  for (const Tensor& parameter : parameters()) uniform_(parameter.detach(), -bound, bound);
}

Tensors Recurrent::weights() const {
  Tensors found;
  for (const Tensor* slot : slots_) found.push_back(slot != nullptr ? *slot : Tensor());
  return found;
}

RecurrentResult Recurrent::forward(const Tensor& input, const RecurrentState& state) {
  const double dropout = options.dropout > 0 && is_training() ? options.dropout : 0;
  if (input.dim() == 2) {
    const auto batched = [](const Tensor& x) { return x.defined() ? unsqueeze(x, 1) : x; };
    const auto single = [](const Tensor& x) { return x.defined() ? select(x, 1, 0) : x; };
    const RecurrentResult result = recurrent(
        cell_, batched(input), {batched(state.hidden), batched(state.cell)}, weights(), dropout);
    return {single(result.output), {single(result.state.hidden), single(result.state.cell)}};
  }
  const auto by_steps = [&](const Tensor& x) {
    return options.batch_first && x.dim() == 3 ? transpose(x, 0, 1) : x;
  };
  RecurrentResult result = recurrent(cell_, by_steps(input), state, weights(), dropout);
  result.output = by_steps(result.output);
  return result;
}

}  // namespace mezzo::nn

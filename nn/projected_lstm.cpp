#include "mezzo/nn/projected_lstm.h"

#include <span>

#include "mezzo/core/copy.h"
#include "mezzo/ops/ops.h"
#include "mezzo/ops/require.h"

namespace mezzo::nn {
namespace {

/// One layer in one direction. `live` is optional: [steps, batch, 1], false in the padding.
RecurrentResult run_projected(const Tensor& input, RecurrentState state,
                              std::span<const Tensor> weights, const Tensor& projection,
                              const Tensor& live, bool reverse) {
  const Tensors driven = unbind(linear(input, weights[0], weights[2]));
  const int64_t steps = std::ssize(driven);
  Tensors outputs(steps);
  for (int64_t i = 0; i < steps; ++i) {
    const int64_t step = reverse ? steps - 1 - i : i;
    const Tensors gates = chunk(driven[step] + linear(state.hidden, weights[1], weights[3]), 4, -1);
    const Tensor cell = sigmoid(gates[1]) * state.cell + sigmoid(gates[0]) * tanh(gates[2]);
    const Tensor hidden = linear(sigmoid(gates[3]) * tanh(cell), projection);
    const auto unless_ended = [&](const Tensor& fresh, const Operand& old) {
      return live.defined() ? where(live[step], fresh, old) : fresh;
    };
    outputs[step] = unless_ended(hidden, 0);
    state = {unless_ended(hidden, state.hidden), unless_ended(cell, state.cell)};
  }
  return {stack(outputs), state};
}

Tensor live_steps(const Tensor& input, const RecurrentSettings& settings) {
  const Tensor lengths =
      settings.lengths.empty() ? settings.device_lengths : tensor(settings.lengths);
  if (!lengths.defined()) return {};
  MEZZO_CHECK(!is_floating(lengths.dtype()) && lengths.shape() == Shape{input.size(1)},
              "lstm: expected an integer length for each of ", input.size(1),
              " sequences, but got ", describe(lengths));
  const Tensor ends = lengths.to(input.device());
  require_all((ends > 0) & (ends <= input.size(0)), "lstm: a length is not from 1 to the steps");
  return (arange(0, input.size(0), 1, kInt64, input.device()).unsqueeze(1) < ends).unsqueeze(2);
}

}  // namespace

RecurrentResult projected_lstm(const Tensor& input, const RecurrentState& state,
                               const Tensors& weights, const Tensors& projections,
                               const RecurrentSettings& settings) {
  const int64_t units = std::ssize(projections), directions = settings.bidirectional ? 2 : 1;
  MEZZO_CHECK(std::ssize(weights) == 4 * units && input.dim() == 3 && input.size(0) > 0,
              "lstm: expected input [steps, batch, features] and a projection for each layer and ",
              "direction, but got ", input.shape(), " and ", units);
  const auto states_from = [&](const Tensor& given, int64_t width) {
    const Shape shape{units, input.size(1), width};
    MEZZO_CHECK(!given.defined() || given.shape() == shape, "lstm: expected a state of shape ",
                shape, ", but got ", given.shape());
    return unbind(given.defined() ? given : zeros(shape, input.dtype(), input.device()));
  };
  Tensors hidden = states_from(state.hidden, projections.at(0).size(0)),
          cells = states_from(state.cell, projections.at(0).size(1));
  const Tensor live = live_steps(input, settings);
  Tensor x = live.defined() ? where(live, input, 0) : input;
  for (int64_t first = 0; first < units; first += directions) {
    if (first > 0) x = dropout(x, settings.dropout);
    Tensors outputs;
    for (int64_t unit = first; unit < first + directions; ++unit) {
      const RecurrentResult result =
          run_projected(x, {hidden[unit], cells[unit]}, std::span(weights).subspan(4 * unit, 4),
                        projections[unit], live, unit > first);
      outputs.push_back(result.output);
      hidden[unit] = result.state.hidden;
      cells[unit] = result.state.cell;
    }
    x = cat(outputs, -1);
  }
  return {x, {stack(hidden), stack(cells)}};
}

}  // namespace mezzo::nn

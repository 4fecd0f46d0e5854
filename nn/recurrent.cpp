#include "mezzo/nn/recurrent.h"

#include <cmath>

#include "mezzo/ops/random.h"
#include "mezzo/ops/view.h"

namespace mezzo::nn {
namespace {

RecurrentState with_dim(const RecurrentState& state, int64_t dim) {
  const auto widen = [dim](const Tensor& x) { return x.defined() ? unsqueeze(x, dim) : x; };
  return {widen(state.hidden), widen(state.cell)};
}

RecurrentState without_dim(const RecurrentState& state, int64_t dim) {
  const auto drop = [dim](const Tensor& x) { return x.defined() ? squeeze(x, Shape{dim}) : x; };
  return {drop(state.hidden), drop(state.cell)};
}

}  // namespace

RecurrentBase::RecurrentBase(std::optional<CellKind> gated, const RecurrentOptions& options)
    : options(options), gated_(gated) {
  MEZZO_CHECK_AS(ValueError,
                 options.input_size > 0 && options.hidden_size > 0 && options.num_layers > 0,
                 "input_size, hidden_size and num_layers must be positive, but are ",
                 options.input_size, ", ", options.hidden_size, " and ", options.num_layers);
  MEZZO_CHECK_AS(ValueError, options.proj_size == 0, "proj_size is not supported, but is ",
                 options.proj_size);
  check_probability("dropout", options.dropout);
}

CellKind RecurrentBase::kind() const {
  if (gated_) return *gated_;
  MEZZO_CHECK_AS(ValueError, options.nonlinearity == "tanh" || options.nonlinearity == "relu",
                 "nonlinearity must be 'tanh' or 'relu', but is '", options.nonlinearity, "'");
  return options.nonlinearity == "tanh" ? CellKind::kTanh : CellKind::kRelu;
}

void RecurrentBase::add_weights(int64_t input_size, const std::string& suffix,
                                bool list_absent_biases) {
  const int64_t rows = gates_of(kind()) * options.hidden_size;
  slots_.push_back(&register_parameter("weight_ih" + suffix, empty({rows, input_size})));
  slots_.push_back(&register_parameter("weight_hh" + suffix, empty({rows, options.hidden_size})));
  for (const char* name : {"bias_ih", "bias_hh"}) {
    const Tensor bias = options.bias ? empty({rows}) : Tensor();
    slots_.push_back(options.bias || list_absent_biases ? &register_parameter(name + suffix, bias)
                                                        : nullptr);
  }
}

void RecurrentBase::reset_parameters() {
  const double bound = 1 / std::sqrt(options.hidden_size);
  for (const Tensor& parameter : parameters()) uniform_(parameter.detach(), -bound, bound);
}

Tensors RecurrentBase::weights() const {
  Tensors found;
  for (const Tensor* slot : slots_) found.push_back(slot != nullptr ? *slot : Tensor());
  return found;
}

Recurrent::Recurrent(std::optional<CellKind> gated, const RecurrentOptions& options)
    : RecurrentBase(gated, options) {
  const int64_t output_size = options.hidden_size * (options.bidirectional ? 2 : 1);
  for (int64_t layer = 0; layer < options.num_layers; ++layer) {
    const int64_t input_size = layer == 0 ? options.input_size : output_size;
    add_weights(input_size, concat("_l", layer), /*list_absent_biases=*/false);
    if (options.bidirectional)
      add_weights(input_size, concat("_l", layer, "_reverse"), /*list_absent_biases=*/false);
  }
  reset_parameters();
}

RecurrentResult Recurrent::run(const Tensor& input, const RecurrentState& state,
                               RecurrentSettings settings) {
  settings.dropout = options.dropout > 0 && is_training() ? options.dropout : 0;
  settings.bidirectional = options.bidirectional;
  return recurrent_layers(kind(), input, state, weights(), settings);
}

RecurrentResult Recurrent::forward(const Tensor& input, const RecurrentState& state,
                                   const Tensor& lengths) {
  if (input.dim() == 2) {
    const RecurrentResult result =
        run(unsqueeze(input, 1), with_dim(state, 1), {.device_lengths = lengths});
    return {select(result.output, 1, 0), without_dim(result.state, 1)};
  }
  const auto by_steps = [&](const Tensor& x) {
    return options.batch_first && x.dim() == 3 ? transpose(x, 0, 1) : x;
  };
  RecurrentResult result = run(by_steps(input), state, {.device_lengths = lengths});
  result.output = by_steps(result.output);
  return result;
}

PackedResult Recurrent::forward(const PackedSequence& input, const RecurrentState& state) {
  PaddedSequences padded = pad_packed_sequence(input);
  const RecurrentResult result = run(padded.data, state, {.lengths = std::move(padded.lengths)});
  return {pack_like(result.output, input), result.state};
}

RecurrentCell::RecurrentCell(std::optional<CellKind> gated, const RecurrentOptions& options)
    : RecurrentBase(gated, options) {
  MEZZO_CHECK_AS(ValueError, options.num_layers == 1 && !options.bidirectional,
                 "a cell has one layer and one direction");
  add_weights(options.input_size, "", /*list_absent_biases=*/true);
  reset_parameters();
}

RecurrentState RecurrentCell::forward(const Tensor& input, const RecurrentState& state) {
  MEZZO_CHECK((input.dim() == 1 || input.dim() == 2) && input.size(-1) == options.input_size,
              "cell: expected input [batch, ", options.input_size, "] or [", options.input_size,
              "], but got ", input.shape());
  check_state_shape("cell", state, input.shape().with(input.dim() - 1, options.hidden_size));
  if (input.dim() == 1) return without_dim(forward(unsqueeze(input, 0), with_dim(state, 0)), 0);
  return without_dim(
      recurrent_layers(kind(), unsqueeze(input, 0), with_dim(state, 0), weights()).state, 0);
}

}  // namespace mezzo::nn

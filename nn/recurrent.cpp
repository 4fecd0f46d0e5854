#include "mezzo/nn/recurrent.h"

#include "mezzo/nn/init.h"
#include "mezzo/nn/projected_lstm.h"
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

RecurrentResult run_layers(const RecurrentFunction& layers, const Tensor& input,
                           const RecurrentState& state, const RecurrentSettings& settings) {
  if (layers.projections.empty())
    return recurrent_layers(layers.kind, input, state, layers.weights, settings);
  return projected_lstm(input, state, layers.weights, layers.projections, settings);
}

}  // namespace

void check_recurrent_options(const RecurrentOptions& options) {
  MEZZO_CHECK_AS(ValueError,
                 options.input_size > 0 && options.hidden_size > 0 && options.num_layers > 0,
                 "input_size, hidden_size and num_layers must be positive, but are ",
                 options.input_size, ", ", options.hidden_size, " and ", options.num_layers);
  MEZZO_CHECK_AS(ValueError, options.proj_size >= 0 && options.proj_size < options.hidden_size,
                 "proj_size must be from 0 to below hidden_size, but is ", options.proj_size);
  check_probability("dropout", options.dropout);
}

CellKind elman_cell(const std::string& nonlinearity) {
  MEZZO_CHECK_AS(ValueError, nonlinearity == "tanh" || nonlinearity == "relu",
                 "nonlinearity must be 'tanh' or 'relu', but is '", nonlinearity, "'");
  return nonlinearity == "tanh" ? CellKind::kTanh : CellKind::kRelu;
}

std::array<Shape, 5> recurrent_shapes(CellKind kind, const RecurrentOptions& options,
                                      int64_t layer) {
  MEZZO_CHECK_AS(ValueError, options.proj_size == 0 || kind == CellKind::kLstm,
                 "proj_size is for LSTM layers only");
  const int64_t hidden = options.hidden_size, rows = gates_of(kind) * hidden;
  const int64_t outputs = options.proj_size > 0 ? options.proj_size : hidden;
  const int64_t inputs =
      layer == 0 ? options.input_size : outputs * (options.bidirectional ? 2 : 1);
  return {Shape{rows, inputs}, Shape{rows, outputs}, Shape{rows}, Shape{rows},
          Shape{outputs, hidden}};
}

RecurrentResult RecurrentFunction::on_padded(const Tensor& input, const RecurrentState& state,
                                             const Tensor& lengths) const {
  const RecurrentSettings settings{dropout, bidirectional, {}, lengths};
  if (input.dim() == 2) {
    const RecurrentResult result =
        run_layers(*this, unsqueeze(input, 1), with_dim(state, 1), settings);
    return {select(result.output, 1, 0), without_dim(result.state, 1)};
  }
  const auto by_steps = [&](const Tensor& x) {
    return batch_first && x.dim() == 3 ? transpose(x, 0, 1) : x;
  };
  RecurrentResult result = run_layers(*this, by_steps(input), state, settings);
  result.output = by_steps(result.output);
  return result;
}

PackedResult RecurrentFunction::on_packed(const PackedSequence& input,
                                          const RecurrentState& state) const {
  PaddedSequences padded = pad_packed_sequence(input);
  const RecurrentResult result =
      run_layers(*this, padded.data, state, {dropout, bidirectional, std::move(padded.lengths)});
  return {pack_like(result.output, input), result.state};
}

RecurrentState RecurrentFunction::on_step(const Tensor& input, const RecurrentState& state) const {
  const int64_t inputs = weights.at(0).size(-1), hidden = weights.at(1).size(-1);
  MEZZO_CHECK((input.dim() == 1 || input.dim() == 2) && input.size(-1) == inputs,
              "cell: expected input [batch, ", inputs, "] or [", inputs, "], but got ",
              input.shape());
  check_state_shape("cell", state, input.shape().with(input.dim() - 1, hidden));
  if (input.dim() == 1) return without_dim(on_step(unsqueeze(input, 0), with_dim(state, 0)), 0);
  return without_dim(recurrent_layers(kind, unsqueeze(input, 0), with_dim(state, 0), weights).state,
                     0);
}

RecurrentBase::RecurrentBase(std::optional<CellKind> gated, const RecurrentOptions& options)
    : options(options), gated_(gated) {
  check_recurrent_options(options);
}

CellKind RecurrentBase::kind() const { return gated_ ? *gated_ : elman_cell(options.nonlinearity); }

void RecurrentBase::add_weights(int64_t layer, const std::string& suffix, bool list_absent_biases) {
  const std::array<Shape, 5> shapes = recurrent_shapes(kind(), options, layer);
  slots_.push_back(&register_parameter("weight_ih" + suffix, empty(shapes[0])));
  slots_.push_back(&register_parameter("weight_hh" + suffix, empty(shapes[1])));
  for (const char* name : {"bias_ih", "bias_hh"}) {
    const Tensor bias = options.bias ? empty(shapes[2]) : Tensor();
    slots_.push_back(options.bias || list_absent_biases ? &register_parameter(name + suffix, bias)
                                                        : nullptr);
  }
  if (options.proj_size > 0)
    projections_.push_back(&register_parameter("weight_hr" + suffix, empty(shapes[4])));
}

void RecurrentBase::reset_parameters() {
  init::recurrent_layer_(parameters(), options.hidden_size);
}

RecurrentFunction RecurrentBase::function() const {
  Tensors weights, projections;
  for (const Tensor* slot : projections_) projections.push_back(*slot);
  for (const Tensor* slot : slots_) weights.push_back(slot != nullptr ? *slot : Tensor());
  return {kind(),
          std::move(weights),
          options.dropout > 0 && is_training() ? options.dropout : 0,
          options.bidirectional,
          options.batch_first,
          std::move(projections)};
}

Recurrent::Recurrent(std::optional<CellKind> gated, const RecurrentOptions& options)
    : RecurrentBase(gated, options) {
  for (int64_t layer = 0; layer < options.num_layers; ++layer) {
    add_weights(layer, concat("_l", layer), /*list_absent_biases=*/false);
    if (options.bidirectional)
      add_weights(layer, concat("_l", layer, "_reverse"), /*list_absent_biases=*/false);
  }
  reset_parameters();
}

RecurrentResult Recurrent::forward(const Tensor& input, const RecurrentState& state,
                                   const Tensor& lengths) try {
  return function().on_padded(input, state, lengths);
} catch (Error& error) {
  add_path_to(error);
  throw;
}

PackedResult Recurrent::forward(const PackedSequence& input, const RecurrentState& state) {
  return function().on_packed(input, state);
}

RecurrentCell::RecurrentCell(std::optional<CellKind> gated, const RecurrentOptions& options)
    : RecurrentBase(gated, options) {
  MEZZO_CHECK_AS(ValueError,
                 options.num_layers == 1 && !options.bidirectional && options.proj_size == 0,
                 "a cell has one layer, one direction and no projection");
  add_weights(0, "", /*list_absent_biases=*/true);
  reset_parameters();
}

RecurrentState RecurrentCell::forward(const Tensor& input, const RecurrentState& state) try {
  return function().on_step(input, state);
} catch (Error& error) {
  add_path_to(error);
  throw;
}

}  // namespace mezzo::nn

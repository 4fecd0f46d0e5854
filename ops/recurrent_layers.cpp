#include "mezzo/ops/recurrent_layers.h"

#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/map.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/join.h"
#include "mezzo/ops/logic.h"
#include "mezzo/ops/move_rows.h"
#include "mezzo/ops/random.h"
#include "mezzo/ops/rearrange.h"
#include "mezzo/ops/recurrent_routes.h"
#include "mezzo/ops/view.h"

namespace mezzo {
namespace {

/// Int64 on the input's device, or undefined if all sequences have every step.
Tensor checked_lengths(const Tensor& input, const RecurrentSettings& settings) {
  const int64_t steps = input.size(0), batch = input.size(1);
  if (const Tensor& given = settings.device_lengths; given.defined()) {
    MEZZO_CHECK(settings.lengths.empty(), "rnn: lengths were given twice");
    MEZZO_CHECK(
        given.shape() == Shape{batch} && !is_floating(given.dtype()) && given.dtype() != kBool,
        "rnn: expected an integer length for each of ", batch, " sequences, but got ",
        describe(given));
    const Tensor lengths = packed(on_device(given, input.device()), kInt64);
    const auto fits = [](Expr length, Expr most) { return length > 0 && length <= most; };
    dispatch(
        prim::Assert{reduce_to({}, prim::Reduction::kProduct, formula(fits, lengths, steps), kBool),
                     "rnn: every length must be from 1 to the number of steps"});
    return lengths;
  }
  const Lengths& lengths = settings.lengths;
  if (lengths.empty()) return {};
  MEZZO_CHECK(std::ssize(lengths) == batch && std::ranges::min(lengths) > 0 &&
                  std::ranges::max(lengths) <= steps,
              "rnn: expected a length from 1 to ", steps, " for each of ", batch, " sequences");
  return std::ranges::min(lengths) == steps ? Tensor() : tensor(lengths, input.device());
}

/// Where the sequences of a batch [steps, batch, ...] end.
struct Ends {
  Tensor lengths;

  bool differ() const { return lengths.defined(); }

  /// Each sequence backwards, with its padding still at the end.
  Tensor reverse(const Tensor& x) const {
    return differ() ? view(mirrored_steps(x, x.size(0)), x.shape()) : flip(x, {0});
  }

  /// [1, batch, features]
  Tensor last(const Tensor& x) const { return unsqueeze(mirrored_steps(x, 1), 0); }

  /// [steps, batch, width]: 1 in the first column of the padding, and 0 elsewhere.
  Tensor padding_marks(const Tensor& x, int64_t width, DType dtype) const {
    Tensor marks = empty(x.shape().with(2, width), dtype, x.device());
    const auto beyond = [](Expr length, Expr step, Expr column) {
      return step >= length && column == 0;
    };
    store(marks, formula(beyond, views::expand(views::unsqueeze(lengths, 1), marks.shape()),
                         Operand::coordinate(0), Operand::coordinate(2)));
    return marks;
  }

  /// The rows of the first `count` steps of the reversed sequences.
  Tensor mirrored_steps(const Tensor& x, int64_t count) const {
    const auto row = [](Expr length, Expr step, Expr sequence, Expr steps, Expr batch) {
      const Expr opposite = minimum(length, steps) - 1 - step;
      return where(opposite >= 0, opposite, step) * batch + sequence;
    };
    const Tensor rows = map(row, views::expand(lengths, {count, x.size(1)}), Operand::coordinate(0),
                            Operand::coordinate(1), x.size(0), x.size(1));
    return take_rows(flatten(x, 0, 1), views::reshape(rows, {rows.numel()}));
  }
};

/// Gives an LSTM one more input feature, which is on in the padding and there shuts the input gate
/// and opens the forget gate completely. Each cell then keeps the value that it had at the end of
/// its sequence, so sequences of all lengths run in one call.
void hold_cells_in_padding(const Ends& ends, Tensor& input, Tensor& input_weight) {
  constexpr double kSaturating = 30'000;  // Within float16's range.
  constexpr int64_t kAlignment = 8;
  const int64_t extra = kAlignment - input.size(2) % kAlignment, hidden = input_weight.size(0) / 4;
  const Tensor columns =
      filled({4 * hidden, extra}, 0, input_weight.dtype(), input_weight.device());
  fill(views::slice(columns, 0, 0, hidden), -kSaturating);
  fill(views::slice(columns, 0, hidden, hidden), kSaturating);
  input = cat({input, ends.padding_marks(input, extra, input.dtype())}, 2);
  input_weight = cat({input_weight, columns}, 1);
}

/// One layer, on a route that knows neither lengths nor directions.
RecurrentResult forwards(CellKind kind, Tensor input, const RecurrentState& state, Tensors weights,
                         const Ends& ends) {
  if (kind == CellKind::kLstm && ends.differ()) hold_cells_in_padding(ends, input, weights[0]);
  RecurrentResult result =
      library_stack(checked_stack(kind, input, state, weights), input, state, weights);
  if (ends.differ()) {
    result.state.hidden = ends.last(result.output);
    result.output = masked_fill(result.output, ends.padding_marks(input, 1, kBool), 0);
  }
  return result;
}

RecurrentResult one_way(CellKind kind, const Tensor& input, const RecurrentState& state,
                        const Tensors& weights, const Ends& ends, bool reverse) {
  const prim::RecurrentStack stack = checked_stack(kind, input, state, weights);
  // ReLU has no bound, so left to run through the padding it could overflow.
  if ((kind == CellKind::kRelu && ends.differ()) || prefers_cell_loops(stack, input.device()))
    return cell_loops(stack, input, state, weights, ends.lengths, reverse);
  if (!reverse) return forwards(kind, input, state, weights, ends);
  const RecurrentResult result = forwards(kind, ends.reverse(input), state, weights, ends);
  return {ends.reverse(result.output), result.state};
}

void check_shapes(const Tensor& input, const RecurrentState& state, const Tensors& weights,
                  int64_t directions) {
  MEZZO_CHECK(!weights.empty() && weights.size() % (kPerLayer * directions) == 0,
              "rnn: expected two matrices and two biases for each layer and direction");
  MEZZO_CHECK(input.dim() == 3 && input.size(0) > 0 && input.size(2) == weights[0].size(-1),
              "rnn: expected input [steps, batch, ", weights[0].size(-1),
              "] with at least one step, but got ", input.shape());
  const Shape expected{std::ssize(weights) / kPerLayer, input.size(1), weights[1].size(-1)};
  check_state_shape("rnn", state, expected);
}

}  // namespace

int64_t gates_of(CellKind kind) { return prim::RecurrentStack{kind}.gates(); }

RecurrentResult recurrent_layers(CellKind kind, const Tensor& input, const RecurrentState& state,
                                 const Tensors& weights, const RecurrentSettings& settings) {
  // A backend overlaps the layers of one stack, so they are split only when work lies between.
  const bool nothing_between = settings.dropout == 0 || std::ssize(weights) == kPerLayer;
  const bool is_one_stack = nothing_between && !settings.bidirectional;
  if (is_one_stack && settings.lengths.empty() && !settings.device_lengths.defined())
    return recurrent(kind, input, state, weights);

  const int64_t directions = settings.bidirectional ? 2 : 1;
  check_shapes(input, state, weights, directions);
  const Ends ends{checked_lengths(input, settings)};
  if (is_one_stack) {
    const prim::RecurrentStack stack = checked_stack(kind, input, state, weights);
    if (prefers_cell_loops(stack, input.device()))
      return cell_loops(stack, input, state, weights, ends.lengths);
  }
  Tensors hidden, cells;
  const LayerStates initial(state);
  const auto run_next = [&](const Tensor& sequence, bool reverse) {
    const int64_t unit = std::ssize(hidden);
    const auto first = weights.begin() + unit * kPerLayer;
    const RecurrentResult result = one_way(kind, sequence, initial.of(unit, 1),
                                           Tensors(first, first + kPerLayer), ends, reverse);
    hidden.push_back(result.state.hidden);
    cells.push_back(result.state.cell);
    return result.output;
  };
  Tensor sequence = input;
  while (hidden.size() * kPerLayer < weights.size()) {
    const Tensor below = dropout(sequence, settings.dropout, /*training=*/!hidden.empty());
    sequence = run_next(below, /*reverse=*/false);
    if (settings.bidirectional) sequence = cat({sequence, run_next(below, /*reverse=*/true)}, 2);
  }
  return {sequence, {cat(hidden), kind == CellKind::kLstm ? cat(cells) : Tensor()}};
}

}  // namespace mezzo

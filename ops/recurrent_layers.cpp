#include "mezzo/ops/recurrent_layers.h"

#include "mezzo/autograd/tape.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/map.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/activation.h"
#include "mezzo/ops/arithmetic.h"
#include "mezzo/ops/join.h"
#include "mezzo/ops/matmul.h"
#include "mezzo/ops/move_rows.h"
#include "mezzo/ops/random.h"
#include "mezzo/ops/view.h"

namespace mezzo {
namespace {

constexpr int64_t kPerLayer = prim::RecurrentStack::kWeightsPerLayer;

bool is_gated(CellKind kind) { return kind == CellKind::kLstm || kind == CellKind::kGru; }
prim::Cell gated_cell(CellKind kind) {
  return kind == CellKind::kLstm ? prim::Cell::kLstm : prim::Cell::kGru;
}

Tensor flipped(const Tensor& x) { return record("flip", packed(views::flip(x, 0)), {x}, &flipped); }

/// Where the sequences of a batch [steps, batch, ...] end.
class Ends {
 public:
  Ends(const Tensor& input, const Lengths& lengths, bool bidirectional) {
    const int64_t steps = input.size(0), batch = input.size(1);
    MEZZO_CHECK(lengths.empty() || (std::ssize(lengths) == batch && std::ranges::min(lengths) > 0 &&
                                    std::ranges::max(lengths) <= steps),
                "rnn: expected a length from 1 to ", steps, " for each of ", batch, " sequences");
    if (lengths.empty() || std::ranges::min(lengths) == steps) return;
    std::vector<int64_t> last(batch), mirror(bidirectional ? steps * batch : 0);
    for (int64_t b = 0; b < batch; ++b) last[b] = (lengths[b] - 1) * batch + b;
    for (int64_t row = 0; row < std::ssize(mirror); ++row) {
      const int64_t opposite = last[row % batch] - row / batch * batch;
      mirror[row] = opposite >= 0 ? opposite : row;
    }
    last_rows_ = tensor(last, input.device());
    if (bidirectional) mirrored_rows_ = tensor(mirror, input.device());
  }

  bool differ() const { return last_rows_.defined(); }

  /// Each sequence backwards, with its padding still at the end.
  Tensor reverse(const Tensor& x) const {
    return differ() ? view(take_rows(flatten(x, 0, 1), mirrored_rows_), x.shape()) : flipped(x);
  }

  /// [1, batch, features]
  Tensor last(const Tensor& x) const {
    return unsqueeze(take_rows(flatten(x, 0, 1), last_rows_), 0);
  }

  /// [steps, batch, width]: 1 in the first column of the padding, and 0 elsewhere.
  Tensor padding_marks(const Tensor& x, int64_t width) const {
    Tensor marks = empty(x.shape().with(2, width), x.dtype(), x.device());
    const auto beyond = [](Expr last, Expr step, Expr column, Expr batch) {
      return step * batch > last && column == 0;
    };
    store(marks, formula(beyond, views::expand(views::unsqueeze(last_rows_, 1), marks.shape()),
                         Operand::coordinate(0), Operand::coordinate(2), x.size(1)));
    return marks;
  }

 private:
  Tensor last_rows_, mirrored_rows_;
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
  input = cat({input, ends.padding_marks(input, extra)}, 2);
  input_weight = cat({input_weight, columns}, 1);
}

RecurrentResult elman(CellKind kind, const Tensor& input, const Tensor& initial,
                      const Tensors& weights, const Ends& ends) {
  const Tensor driven = linear(input, weights[0], weights[2]);
  Tensor hidden = initial.defined()
                      ? select(initial, 0, 0)
                      : filled({input.size(1), driven.size(2)}, 0, driven.dtype(), driven.device());
  // ReLU has no bound, so left to run through the padding it could overflow.
  const Tensor live = ends.differ() ? 1 - ends.padding_marks(driven, 1) : Tensor();
  Tensors steps;
  for (int64_t step = 0; step < input.size(0); ++step) {
    const Tensor sum = select(driven, 0, step) + linear(hidden, weights[1], weights[3]);
    hidden = kind == CellKind::kTanh ? tanh(sum) : relu(sum);
    if (live.defined()) hidden = hidden * select(live, 0, step);
    steps.push_back(hidden);
  }
  return {stack(steps), {stack({hidden})}};
}

/// One layer, forwards in time.
RecurrentResult one_way(CellKind kind, Tensor input, const RecurrentState& state, Tensors weights,
                        const Ends& ends) {
  if (kind == CellKind::kLstm && ends.differ()) hold_cells_in_padding(ends, input, weights[0]);
  RecurrentResult result = is_gated(kind) ? recurrent(gated_cell(kind), input, state, weights)
                                          : elman(kind, input, state.hidden, weights, ends);
  if (ends.differ()) result.state.hidden = ends.last(result.output);
  return result;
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

int64_t gates_of(CellKind kind) {
  return is_gated(kind) ? prim::RecurrentStack{gated_cell(kind)}.gates() : 1;
}

RecurrentResult recurrent_layers(CellKind kind, const Tensor& input, const RecurrentState& state,
                                 const Tensors& weights, const RecurrentSettings& settings) {
  // A backend overlaps the layers of one stack, so they are split only when work lies between.
  const bool nothing_between = settings.dropout == 0 || std::ssize(weights) == kPerLayer;
  if (is_gated(kind) && nothing_between && !settings.bidirectional && settings.lengths.empty())
    return recurrent(gated_cell(kind), input, state, weights);

  const int64_t directions = settings.bidirectional ? 2 : 1;
  check_shapes(input, state, weights, directions);
  const Ends ends(input, settings.lengths, settings.bidirectional);
  Tensors hidden, cells;
  const auto run_next = [&](const Tensor& sequence) {
    const int64_t unit = std::ssize(hidden);
    const auto own = [unit](const Tensor& x) { return x.defined() ? narrow(x, 0, unit, 1) : x; };
    const auto first = weights.begin() + unit * kPerLayer;
    const RecurrentResult result = one_way(kind, sequence, {own(state.hidden), own(state.cell)},
                                           Tensors(first, first + kPerLayer), ends);
    hidden.push_back(result.state.hidden);
    cells.push_back(result.state.cell);
    return result.output;
  };
  Tensor sequence = input;
  while (hidden.size() * kPerLayer < weights.size()) {
    const Tensor below = dropout(sequence, settings.dropout, /*training=*/!hidden.empty());
    sequence = run_next(below);
    if (settings.bidirectional)
      sequence = cat({sequence, ends.reverse(run_next(ends.reverse(below)))}, 2);
  }
  return {sequence, {cat(hidden), kind == CellKind::kLstm ? cat(cells) : Tensor()}};
}

}  // namespace mezzo

#include "mezzo/amp/half_copy.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/gemm.h"
#include "mezzo/core/map.h"
#include "mezzo/core/recorder.h"
#include "mezzo/core/services/cell_loop_choice.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/convert.h"
#include "mezzo/ops/join.h"
#include "mezzo/ops/matmul.h"
#include "mezzo/ops/recurrent_routes.h"
#include "mezzo/ops/view.h"

namespace mezzo {
namespace {

using prim::Cell;
using prim::RecurrentStack;
/// On the tape, the weights follow the input and the two states.
constexpr int64_t kFirstWeight = 3;
/// Their addresses are a kernel's arguments.
constexpr int64_t kMostLayersInOneLoop = 16;

int64_t padded(int64_t size) { return round_up(size, prim::CellLayers::kRowMultiple); }

Tensor packed_if_given(const Tensor& x, DType dtype) { return x.defined() ? packed(x, dtype) : x; }

Tensor weight_operand(const Tensor& weight, DType dtype) {
  if (!weight.defined()) return weight;
  Shape shape{padded(weight.size(0))};
  if (weight.dim() == 2) shape.push_back(padded(weight.size(1)));
  return amp::operand_for(weight, shape, dtype);
}

/// Whether a loop of small layers rounds this input itself, which saves a launch.
bool converts_input(const RecurrentStack& stack, const Tensor& input) {
  return input.dtype() == kFloat32 && is_half(stack.dtype) &&
         padded(stack.input_size) == stack.input_size &&
         stack.input_size <= padded(stack.hidden_size);
}

prim::CellLoop loop_with_outputs(const RecurrentStack& stack, const Tensor& x) {
  const Device device = x.device();
  const Shape history{stack.layers, stack.steps, stack.batch, padded(stack.hidden_size)};
  const bool lstm = stack.cell == Cell::kLstm;
  prim::CellLoop loop{{stack}, x};
  loop.layers.previous = empty(history, stack.dtype, device);
  if (stack.training) {
    loop.layers.gates = empty({history[0], history[1], history[2], history[3], stack.kept_values()},
                              stack.dtype, device);
    if (lstm) loop.layers.cells = empty(history, compute_type(stack.dtype), device);
  }
  const int64_t inner = stack.layers - (x.dtype() == stack.dtype ? 1 : 0);
  if (inner > 0) loop.between = empty(history.with(0, inner), stack.dtype, device);
  loop.y = empty({stack.steps, stack.batch, stack.hidden_size}, stack.dtype, device);
  loop.hn = empty({stack.layers, stack.batch, stack.hidden_size}, stack.dtype, device);
  if (lstm) loop.cn = empty_like(loop.hn);
  return loop;
}

class LoopGradient {
 public:
  LoopGradient(const prim::CellLoop& forward, DType input_type)
      : layers_(forward.layers), between_(forward.between), input_type_(input_type) {
    // The caller can write to these, so they are watched.
    for (Tensor& weight : layers_.weights) weights_.push_back(save(std::exchange(weight, {})));
    lengths_ = save(std::exchange(layers_.lengths, {}));
    const RecurrentStack& stack = layers_.stack;
    if (forward.x.dtype() != stack.dtype) {
      x_ = save(views::slice(views::select(between_, 0, stack.layers - 1), 2, 0, stack.input_size));
    } else if (forward.layers.multiplies_input()) {
      x_ = save(forward.x);
    }
  }

  Tensors operator()(const Tensors& grads, const Needs& needs) const {
    const prim::CellLoopBackward backward = loop_for(grads, needs);
    dispatch(backward);
    Tensors results = {backward.dx, backward.dh0, backward.dc0};
    if (needs[0] && !backward.layers.multiplies_input()) {
      results[0] = views::slice(views::select(backward.dx_gates, 0, 0), 2, 0, rows());
    }
    results.resize(needs.size());
    for (int64_t kind = 0; kind < kPerLayer; ++kind)
      add_weight_gradients(backward, kind, needs, results);
    return results;
  }

 private:
  int64_t rows() const { return layers_.stack.gates() * layers_.stack.hidden_size; }

  prim::CellLoopBackward loop_for(const Tensors& grads, const Needs& needs) const {
    const RecurrentStack& stack = layers_.stack;
    const Device device = layers_.previous.device();
    prim::CellLoopBackward loop{layers_, grads[0], packed_if_given(grads[1], stack.dtype),
                                packed_if_given(grads[2], stack.dtype)};
    std::ranges::transform(weights_, loop.layers.weights.begin(), &Saved::get);
    loop.layers.lengths = lengths_.get();
    loop.dx_gates = empty(layers_.previous.shape().with(3, padded(rows())), stack.dtype, device);
    if (stack.cell == Cell::kGru) loop.dh_gates = empty_like(loop.dx_gates);
    if (needs[0] && loop.layers.multiplies_input()) {
      loop.dx = empty({stack.steps, stack.batch, stack.input_size},
                      input_type_ == kFloat32 ? kFloat32 : stack.dtype, device);
    }
    const Shape state{stack.layers, stack.batch, stack.hidden_size};
    if (needs[1]) loop.dh0 = empty(state, stack.dtype, device);
    if (needs[2]) loop.dc0 = empty(state, stack.dtype, device);
    return loop;
  }

  /// Of one `kind` of parameter, such as weight_hh, in every layer.
  void add_weight_gradients(const prim::CellLoopBackward& backward, int64_t kind,
                            const Needs& needs, Tensors& results) const {
    const RecurrentStack& stack = layers_.stack;
    // Short calls are bound by the host, so layers share a launch. A recording keeps them apart, as
    // it can do better: it joins each weight's gradients across calls.
    constexpr int64_t kFewRows = 1024;
    const bool together = Recorder::current() == nullptr && stack.steps * stack.batch <= kFewRows;
    for (int64_t first = 0, count = 1; first < stack.layers; first += count) {
      const bool has_own_input = kind == 0 && first == 0;
      count = together && !has_own_input ? stack.layers - first : 1;
      Tensor gradients;
      for (int64_t i = 0; i < count; ++i) {
        const int64_t index = kFirstWeight + (first + i) * kPerLayer + kind;
        if (!needs[index]) continue;
        if (!gradients.defined()) gradients = weight_gradients(backward, kind, first, count);
        results[index] = count == 1 ? gradients : views::select(gradients, 0, i);
      }
    }
  }

  /// One GEMM or sum over all steps, straight into the compute type. Several layers are a batch.
  Tensor weight_gradients(const prim::CellLoopBackward& backward, int64_t kind, int64_t first,
                          int64_t count) const {
    const RecurrentStack& stack = layers_.stack;
    const bool recurrent = kind % 2 == 1, is_bias = kind >= 2;
    const DType wide = compute_type(stack.dtype);
    const auto rows_of = [&](const Tensor& x, int64_t layer) {
      if (count == 1) return views::as_rows(views::select(x, 0, layer));
      return views::reshape(views::slice(x, 0, layer, count),
                            {count, stack.steps * stack.batch, x.size(3)});
    };
    const Tensor dgates =
        rows_of(recurrent ? backward.recurrent_gradients() : backward.dx_gates, first);
    const int last = dgates.dim() - 1;
    if (is_bias) {
      const Tensor used = views::slice(dgates, last, 0, rows());
      return views::select(
          reduce_to(used.shape().with(last - 1, 1), prim::Reduction::kSum, value_of(used), wide),
          last - 1, 0);
    }
    const Tensor inputs = recurrent    ? rows_of(layers_.previous, first)
                          : first == 0 ? views::as_rows(x_.get())
                                       : rows_of(between_, first - 1);
    const Tensor gemm = multiply(views::transposed(dgates), inputs, wide);
    const int64_t columns = !recurrent && first == 0 ? stack.input_size : stack.hidden_size;
    return views::corner(gemm, gemm.shape().with(last - 1, rows()).with(last, columns));
  }

  prim::CellLayers layers_;
  Tensor between_;
  DType input_type_;
  std::vector<Saved> weights_;
  Saved lengths_, x_;
};

/// Small layers, or one large one.
RecurrentResult one_loop(RecurrentStack stack, Tensor input, const RecurrentState& state,
                         Tensors weights, const Tensor& lengths, bool reverse) {
  Tensor x;
  if (is_small_layer(stack, stack.input_size)) {
    x = packed(zero_padded(input, input.shape().with(2, padded(stack.input_size)),
                           converts_input(stack, input) ? kFloat32 : stack.dtype));
  } else {
    input = to(linear(input, std::exchange(weights[0], {})), stack.dtype);
    x = packed(input);
  }
  Tensors inputs = {input, state.hidden, state.cell};
  inputs.insert(inputs.end(), weights.begin(), weights.end());
  stack.training = needs_tape(inputs);

  prim::CellLoop loop = loop_with_outputs(stack, x);
  loop.layers.reverse = reverse;
  loop.layers.lengths = lengths;
  for (const Tensor& weight : weights)
    loop.layers.weights.push_back(weight_operand(weight, stack.dtype));

  loop.h0 = packed_if_given(state.hidden, stack.dtype);
  loop.c0 = packed_if_given(state.cell, stack.dtype);
  dispatch(loop);
  if (stack.training) {
    record_outputs(op_of(stack.cell).name, std::array{loop.y, loop.hn, loop.cn}, inputs,
                   LoopGradient(loop, input.dtype()));
  }
  return {loop.y, {loop.hn, loop.cn}};
}

}  // namespace

RecurrentResult cell_loops(const RecurrentStack& stack, const Tensor& input,
                           const RecurrentState& state, const Tensors& weights,
                           const Tensor& lengths, bool reverse) {
  Tensor sequence = input;
  Tensors hidden, cells;
  RecurrentStack part = stack;
  std::optional<LayerStates> initial;
  for (int64_t first = 0; first < stack.layers; first += part.layers) {
    part.input_size = sequence.size(2);
    const bool small = is_small_layer(stack, std::max(part.input_size, stack.hidden_size));
    part.layers = small ? std::min(stack.layers - first, kMostLayersInOneLoop) : 1;
    if (part.layers < stack.layers && !initial) initial.emplace(state);
    const auto own_weights = weights.begin() + first * kPerLayer;
    const RecurrentResult result =
        one_loop(part, sequence, initial ? initial->of(first, part.layers) : state,
                 Tensors(own_weights, own_weights + part.layers * kPerLayer), lengths, reverse);
    if (part.layers == stack.layers) return result;
    sequence = result.output;
    hidden.push_back(result.state.hidden);
    cells.push_back(result.state.cell);
  }
  return {sequence, {cat(hidden), stack.cell == Cell::kLstm ? cat(cells) : Tensor()}};
}

}  // namespace mezzo

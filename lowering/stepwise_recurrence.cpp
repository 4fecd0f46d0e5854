#include "mezzo/lowering/stepwise_recurrence.h"

#include "mezzo/core/copy.h"
#include "mezzo/core/gemm.h"
#include "mezzo/core/map.h"
#include "mezzo/core/views.h"
#include "mezzo/lowering/carver.h"

namespace mezzo::stepwise {
namespace {

using prim::Cell;
using prim::RecurrentStack;
using views::as_rows;
constexpr int64_t kPerLayer = RecurrentStack::kWeightsPerLayer;

/// The part of a cell loop that the backward pass needs. Stepwise, it needs no padding.
prim::CellLoop carve(const RecurrentStack& stack, Carver& carver) {
  const int64_t width = stack.hidden_size, rows = stack.gates() * width;
  const DType wide = compute_type(stack.dtype);
  const Shape history{stack.layers, stack.steps, stack.batch, width};
  prim::CellLoop loop{{stack}};
  loop.x = carver.take({stack.steps, stack.batch, stack.input_size}, stack.dtype);
  loop.between = carver.take(history.with(0, stack.layers - 1), stack.dtype);
  prim::CellLayers& layers = loop.layers;
  layers.weights.resize(stack.layers * kPerLayer);
  for (int64_t l = 0; l < stack.layers; ++l) {
    layers.weights[l * kPerLayer] =
        carver.take({rows, l == 0 ? stack.input_size : width}, stack.dtype);
    layers.weights[l * kPerLayer + 1] = carver.take({rows, width}, stack.dtype);
  }
  layers.previous = carver.take(history, stack.dtype);
  if (stack.cell == Cell::kLstm) layers.cells = carver.take(history, wide);
  layers.gates =
      carver.take({stack.layers, stack.steps, stack.batch, width, stack.kept_values()}, wide);
  return loop;
}

void parameter_gradients(const Tensor& dweight, const Tensor& dbias, const Tensor& dgates,
                         const Tensor& inputs) {
  const DType wide = compute_type(dgates.dtype());
  if (dweight.defined()) {
    const Tensor sums = dweight.dtype() == wide ? dweight : empty_like(dweight, wide);
    multiply_into(sums, views::transposed(as_rows(dgates)), as_rows(inputs));
    if (!sums.is(dweight)) copy(dweight, sums);
  }
  if (dbias.defined()) copy(dbias, sum_to(dbias.shape(), value_of(dgates), wide));
}

}  // namespace

int64_t reserve_bytes(const RecurrentStack& stack) {
  Carver carver;
  carve(stack, carver);
  return carver.bytes_used();
}

void run(const prim::Recurrence& forward) {
  Carver carver(forward.reserve);
  prim::CellLoop loop = carve(forward.stack, carver);
  copy(loop.x, forward.x);
  for (size_t i = 0; i < forward.weights.size(); ++i) {
    Tensor& kept = loop.layers.weights[i];
    if (kept.defined()) {
      copy(kept, forward.weights[i]);
    } else {
      kept = forward.weights[i];
    }
  }
  std::tie(loop.h0, loop.c0) = std::tie(forward.h0, forward.c0);
  std::tie(loop.y, loop.hn, loop.cn) = std::tie(forward.y, forward.hn, forward.cn);
  run(loop);
}

void run(const prim::RecurrenceBackward& backward) {
  const RecurrentStack& stack = backward.stack;
  Carver carver(backward.reserve);
  const prim::CellLoop forward = carve(stack, carver);
  const Tensor& previous = forward.layers.previous;
  const Tensor dx_gates = empty(previous.shape().with(3, stack.gates() * stack.hidden_size),
                                stack.dtype, previous.device());
  const prim::CellLoopBackward loop{
      forward.layers, backward.dy,  backward.dhn,
      backward.dcn,   dx_gates,     stack.cell == Cell::kGru ? empty_like(dx_gates) : Tensor(),
      backward.dx,    backward.dh0, backward.dc0};
  run(loop);
  for (int64_t l = 0; l < stack.layers; ++l) {
    const Tensor* dweights = &backward.dweights[l * kPerLayer];
    parameter_gradients(dweights[0], dweights[2], views::select(dx_gates, 0, l),
                        l == 0 ? forward.x : views::select(forward.between, 0, l - 1));
    parameter_gradients(dweights[1], dweights[3], views::select(loop.recurrent_gradients(), 0, l),
                        views::select(previous, 0, l));
  }
}

}  // namespace mezzo::stepwise

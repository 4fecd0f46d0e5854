#include "mezzo/core/stepwise_recurrence.h"

#include "mezzo/core/carver.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/map.h"
#include "mezzo/core/product.h"
#include "mezzo/core/views.h"

namespace mezzo::stepwise {
namespace {

using prim::Cell;
using prim::RecurrentStack;
using views::as_rows;
using views::transposed;

/// What one layer keeps for its backward pass.
struct Layer {
  Tensor input, input_weight, hidden_weight;
  /// States from before the first step to after the last. Cells are in the compute type.
  Tensor hidden, cells;
  /// Four values for each unit and step. LSTM: its gates. GRU: its gates, and the recurrent part
  /// of the candidate.
  Tensor gates;
};

std::vector<Layer> carve(const RecurrentStack& stack, Carver& carver) {
  const int64_t steps = stack.steps, batch = stack.batch, width = stack.hidden_size;
  const DType wide = compute_type(stack.dtype);
  std::vector<Layer> layers(stack.layers);
  for (int64_t l = 0; l < stack.layers; ++l) {
    Layer& layer = layers[l];
    const int64_t inputs = l == 0 ? stack.input_size : width;
    if (l == 0) {
      layer.input = carver.take({steps, batch, inputs}, stack.dtype);
    } else if (layers[l - 1].hidden.defined()) {
      layer.input = views::slice(layers[l - 1].hidden, 0, 1, steps);
    }
    layer.input_weight = carver.take({stack.gates() * width, inputs}, stack.dtype);
    layer.hidden_weight = carver.take({stack.gates() * width, width}, stack.dtype);
    layer.hidden = carver.take({steps + 1, batch, width}, stack.dtype);
    if (stack.cell == Cell::kLstm) layer.cells = carver.take({steps + 1, batch, width}, wide);
    layer.gates = carver.take({steps, batch, 4 * width}, wide);
  }
  return layers;
}

Tensor at(const Tensor& x, int64_t index) { return x.defined() ? views::select(x, 0, index) : x; }

/// The equal parts of the last dimension.
Tensors split(const Tensor& x, int64_t parts) {
  const int64_t width = x.size(-1) / parts;
  Tensors result;
  for (int64_t i = 0; i < parts; ++i) {
    result.push_back(views::slice(x, x.dim() - 1, i * width, width));
  }
  return result;
}

void copy_or_clear(const Tensor& target, const Tensor& source) {
  source.defined() ? copy(target, source) : fill(target, 0);
}

/// Runs a map whose outputs may be its operands, without `store`'s caution about interleaved views.
void update(Tensors outputs, Formula formula) {
  dispatch(prim::Map{std::move(formula), std::move(outputs)});
}

void lstm_cell(const Layer& layer, int64_t t, const Tensors& x, const Tensors& h) {
  Tensors outputs = split(at(layer.gates, t), 4);
  outputs.insert(outputs.end(), {at(layer.cells, t + 1), at(layer.hidden, t + 1)});
  const auto cell = [](Expr xi, Expr xf, Expr xg, Expr xo, Expr hi, Expr hf, Expr hg, Expr ho,
                       Expr previous) {
    const Expr i = sigmoid(xi + hi), f = sigmoid(xf + hf), g = tanh(xg + hg), o = sigmoid(xo + ho);
    const Expr c = f * previous + i * g;
    return std::array{i, f, g, o, c, o * tanh(c)};
  };
  update(outputs,
         formula(cell, x[0], x[1], x[2], x[3], h[0], h[1], h[2], h[3], at(layer.cells, t)));
}

void gru_cell(const Layer& layer, int64_t t, const Tensors& x, const Tensors& h) {
  Tensors outputs = split(at(layer.gates, t), 4);
  outputs.push_back(at(layer.hidden, t + 1));
  const auto cell = [](Expr xr, Expr xz, Expr xn, Expr hr, Expr hz, Expr hn, Expr previous) {
    const Expr r = sigmoid(xr + hr), z = sigmoid(xz + hz), n = tanh(xn + r * hn);
    return std::array{r, z, n, hn, n + z * (previous - n)};
  };
  update(outputs, formula(cell, x[0], x[1], x[2], h[0], h[1], h[2], at(layer.hidden, t)));
}

/// The gradients that flow through one layer, from its last step to its first.
struct Flow {
  /// Of the layer's output, and of the results of its input and recurrent products.
  Tensor dy, dx_gates, dh_gates;
  /// Of the state after the step in hand.
  Tensor dh, dc;
};

void lstm_cell_backward(const Layer& layer, int64_t t, const Flow& flow) {
  const Tensors gate = split(at(layer.gates, t), 4);
  Tensors outputs = split(at(flow.dx_gates, t), 4);
  outputs.push_back(flow.dc);
  const auto cell = [](Expr i, Expr f, Expr g, Expr o, Expr previous, Expr c, Expr dy, Expr dh_next,
                       Expr dc_next) {
    const Expr dh = dy + dh_next, squashed = tanh(c);
    const Expr dc = dc_next + dh * o * (1 - squashed * squashed);
    return std::array{dc * g * i * (1 - i), dc * previous * f * (1 - f), dc * i * (1 - g * g),
                      dh * squashed * o * (1 - o), dc * f};
  };
  update(outputs,
         formula(cell, gate[0], gate[1], gate[2], gate[3], at(layer.cells, t),
                 at(layer.cells, t + 1), Operand::optional(at(flow.dy, t), 0), flow.dh, flow.dc));
}

void gru_cell_backward(const Layer& layer, int64_t t, const Flow& flow) {
  const Tensors gate = split(at(layer.gates, t), 4);
  const Tensors dx = split(at(flow.dx_gates, t), 3), dh = split(at(flow.dh_gates, t), 3);
  const auto cell = [](Expr r, Expr z, Expr n, Expr hn, Expr previous, Expr dy, Expr dh_next) {
    const Expr total = dy + dh_next, dn = total * (1 - z) * (1 - n * n);
    const Expr dr = dn * hn * r * (1 - r), dz = total * (previous - n) * z * (1 - z);
    return std::array{dr, dz, dn, dr, dz, dn * r, total * z};
  };
  update({dx[0], dx[1], dx[2], dh[0], dh[1], dh[2], flow.dh},
         formula(cell, gate[0], gate[1], gate[2], gate[3], at(layer.hidden, t),
                 Operand::optional(at(flow.dy, t), 0), flow.dh));
}

void parameter_gradients(const Tensor& dweight, const Tensor& dbias, const Tensor& dgates,
                         const Tensor& inputs) {
  const DType wide = compute_type(dgates.dtype());
  if (dweight.defined()) {
    const Tensor sums = dweight.dtype() == wide ? dweight : empty_like(dweight, wide);
    multiply_into(sums, transposed(as_rows(dgates)), as_rows(inputs));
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
  const RecurrentStack& stack = forward.stack;
  const DType wide = compute_type(stack.dtype);
  const Device device = forward.x.device();
  const int64_t gate_width = stack.gates() * stack.hidden_size;
  Carver carver(forward.reserve);
  const std::vector<Layer> layers = carve(stack, carver);
  const Tensor from_input = empty({stack.steps, stack.batch, gate_width}, wide, device);
  const Tensor from_hidden = empty({stack.batch, gate_width}, wide, device);
  const auto widened = [&](const Tensor& bias) {
    return bias.defined() ? packed(bias, wide) : bias;
  };

  copy(layers[0].input, forward.x);
  for (int64_t l = 0; l < stack.layers; ++l) {
    const Layer& layer = layers[l];
    const Tensor* weights = &forward.weights[l * RecurrentStack::kWeightsPerLayer];
    copy(layer.input_weight, weights[0]);
    copy(layer.hidden_weight, weights[1]);
    copy_or_clear(at(layer.hidden, 0), at(forward.h0, l));
    if (stack.cell == Cell::kLstm) copy_or_clear(at(layer.cells, 0), at(forward.c0, l));

    // The input's part needs no state, so all steps share one large product.
    multiply_into(as_rows(from_input), as_rows(layer.input), transposed(layer.input_weight),
                  widened(weights[2]));
    const Tensor hidden_bias = widened(weights[3]);
    for (int64_t t = 0; t < stack.steps; ++t) {
      multiply_into(from_hidden, at(layer.hidden, t), transposed(layer.hidden_weight), hidden_bias);
      (stack.cell == Cell::kLstm ? lstm_cell : gru_cell)(
          layer, t, split(at(from_input, t), stack.gates()), split(from_hidden, stack.gates()));
    }
    copy(at(forward.hn, l), at(layer.hidden, stack.steps));
    if (stack.cell == Cell::kLstm) copy(at(forward.cn, l), at(layer.cells, stack.steps));
  }
  copy(forward.y, views::slice(layers.back().hidden, 0, 1, stack.steps));
}

void run(const prim::RecurrenceBackward& backward) {
  const RecurrentStack& stack = backward.stack;
  const bool lstm = stack.cell == Cell::kLstm;
  const DType wide = compute_type(stack.dtype);
  const Device device = backward.reserve.device();
  Carver carver(backward.reserve);
  const std::vector<Layer> layers = carve(stack, carver);

  Flow flow;
  flow.dy = backward.dy;
  flow.dx_gates =
      empty({stack.steps, stack.batch, stack.gates() * stack.hidden_size}, stack.dtype, device);
  flow.dh_gates = lstm ? flow.dx_gates : empty_like(flow.dx_gates);
  flow.dh = empty({stack.batch, stack.hidden_size}, wide, device);
  if (lstm) flow.dc = empty_like(flow.dh);

  for (int64_t l = stack.layers - 1; l >= 0; --l) {
    const Layer& layer = layers[l];
    copy_or_clear(flow.dh, at(backward.dhn, l));
    if (lstm) copy_or_clear(flow.dc, at(backward.dcn, l));
    for (int64_t t = stack.steps - 1; t >= 0; --t) {
      (lstm ? lstm_cell_backward : gru_cell_backward)(layer, t, flow);
      // A GRU's state also reaches the next one directly, which its cell has left in dh.
      multiply_into(flow.dh, at(flow.dh_gates, t), layer.hidden_weight, {}, /*accumulate=*/!lstm);
    }
    if (backward.dh0.defined()) copy(at(backward.dh0, l), flow.dh);
    if (backward.dc0.defined()) copy(at(backward.dc0, l), flow.dc);

    const Tensor* dweights = &backward.dweights[l * RecurrentStack::kWeightsPerLayer];
    parameter_gradients(dweights[0], dweights[2], flow.dx_gates, layer.input);
    parameter_gradients(dweights[1], dweights[3], flow.dh_gates,
                        views::slice(layer.hidden, 0, 0, stack.steps));
    if (l > 0 || backward.dx.defined()) {
      flow.dy = empty_like(layer.input, wide);
      multiply_into(as_rows(flow.dy), as_rows(flow.dx_gates), layer.input_weight);
    }
  }
  if (backward.dx.defined()) copy(backward.dx, flow.dy);
}

}  // namespace mezzo::stepwise

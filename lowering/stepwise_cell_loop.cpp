#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/gemm.h"
#include "mezzo/core/map.h"
#include "mezzo/core/views.h"
#include "mezzo/lowering/stepwise_recurrence.h"

namespace mezzo::stepwise {
namespace {

using prim::Cell;
using prim::CellLayers;
using views::as_rows;
using views::transposed;

Tensor at(const Tensor& x, int64_t index) { return x.defined() ? views::select(x, 0, index) : x; }

Tensor leading(const Tensor& x, int dim, int64_t size) {
  return x.defined() ? views::slice(x, dim, 0, size) : x;
}

void clear_padding(const Tensor& x, int64_t used) {
  if (x.defined() && x.size(-1) > used)
    fill(views::slice(x, x.dim() - 1, used, x.size(-1) - used), 0);
}

void copy_or_clear(const Tensor& target, const Tensor& source) {
  source.defined() ? copy(target, source) : fill(target, 0);
}

/// The equal parts of a matrix's rows.
Tensors split(const Tensor& x, int64_t parts) {
  const int64_t width = x.size(1) / parts;
  Tensors result;
  for (int64_t i = 0; i < parts; ++i) result.push_back(views::slice(x, 1, i * width, width));
  return result;
}

/// Runs a map whose outputs may be its operands, without `store`'s caution about interleaved views.
void update(Tensors outputs, Formula formula) {
  dispatch(prim::Map{std::move(formula), std::move(outputs)});
}

/// Only the backend reads the gates. A GPU's kernels keep a unit's together, but the CPU is fastest
/// along the units.
Tensor in_backend_order(const Tensor& gates) {
  if (!gates.defined() || !gates.device().is_cpu()) return gates;
  return transposed(
      views::reshape(gates, {gates.size(0), gates.size(1), gates.size(3), gates.size(2)}));
}

/// One layer's part of CellLayers, without the padding.
struct Layer {
  Layer(const CellLayers& all, int64_t index)
      : all(all),
        lstm(all.stack.cell == Cell::kLstm),
        width(all.stack.hidden_size),
        rows(all.stack.gates() * width),
        inputs(index == 0 ? all.stack.input_size : width),
        previous(leading(at(all.previous, index), 2, width)),
        cells(leading(at(all.cells, index), 2, width)),
        gates(leading(in_backend_order(at(all.gates, index)), 2, width)) {
    const Tensor* weights = &all.weights[index * prim::RecurrentStack::kWeightsPerLayer];
    input_weight = leading(leading(weights[0], 0, rows), 1, inputs);
    hidden_weight = views::corner(weights[1], {rows, width});
    input_bias = leading(weights[2], 0, rows);
    hidden_bias = leading(weights[3], 0, rows);
  }

  int64_t time_of(int64_t step) const { return all.reverse ? all.stack.steps - 1 - step : step; }

  /// Whether each sequence reaches time `t`.
  Operand live_at(int64_t t) const {
    if (!all.lengths.defined()) return true;
    const auto reaches = [](Expr length, Expr time) { return time < length; };
    return evaluate(formula(reaches, views::unsqueeze(all.lengths, 1), t), kBool);
  }

  Tensors gates_at(int64_t t) const {
    Tensors each;
    for (int64_t i = 0; i < gates.size(3); ++i) each.push_back(views::select(at(gates, t), 2, i));
    return each;
  }

  const CellLayers& all;
  bool lstm;
  int64_t width, rows, inputs;
  Tensor previous, cells, gates;
  Tensor input_weight, hidden_weight, input_bias, hidden_bias;
};

/// Where a step puts its output and the state after it.
struct Results {
  Tensor y, hidden, cell;
};

void lstm_cell(const Layer& layer, int64_t t, const Tensors& x, const Tensors& h,
               const Results& results) {
  Tensors outputs = layer.gates_at(t);
  outputs.insert(outputs.end(), {results.cell, results.hidden, results.y});
  const auto cell = [](Expr xi, Expr xf, Expr xg, Expr xo, Expr hi, Expr hf, Expr hg, Expr ho,
                       Expr before, Expr previous, Expr live) {
    const Expr i = sigmoid(xi + hi), f = sigmoid(xf + hf), g = tanh(xg + hg), o = sigmoid(xo + ho);
    const Expr c = f * before + i * g, y = o * tanh(c);
    return std::array{
        i, f, g, o, where(live, c, before), where(live, y, previous), where(live, y, 0)};
  };
  update(outputs, formula(cell, x[0], x[1], x[2], x[3], h[0], h[1], h[2], h[3], at(layer.cells, t),
                          at(layer.previous, t), layer.live_at(t)));
}

void gru_cell(const Layer& layer, int64_t t, const Tensors& x, const Tensors& h,
              const Results& results) {
  Tensors outputs = layer.gates_at(t);
  outputs.insert(outputs.end(), {results.hidden, results.y});
  const auto cell = [](Expr xr, Expr xz, Expr xn, Expr hr, Expr hz, Expr hn, Expr previous,
                       Expr live) {
    const Expr r = sigmoid(xr + hr), z = sigmoid(xz + hz), n = tanh(xn + r * hn);
    const Expr y = n + z * (previous - n);
    return std::array{r, z, n, hn, where(live, y, previous), where(live, y, 0)};
  };
  update(outputs, formula(cell, x[0], x[1], x[2], h[0], h[1], h[2], at(layer.previous, t),
                          layer.live_at(t)));
}

void elman_cell(const Layer& layer, int64_t t, const Tensors& x, const Tensors& h,
                const Results& results) {
  const auto cell = [](Expr from_x, Expr from_h, Expr previous, Expr live, Expr rectifies) {
    const Expr sum = from_x + from_h, y = where(rectifies, maximum(sum, 0), tanh(sum));
    return std::array{y, where(live, y, previous), where(live, y, 0)};
  };
  update({layer.gates_at(t)[0], results.hidden, results.y},
         formula(cell, x[0], h[0], at(layer.previous, t), layer.live_at(t),
                 layer.all.stack.cell == Cell::kRelu));
}

/// The gradients that flow through one layer, from its last step to its first.
struct Flow {
  /// Of the layer's output, and of the results of its input and recurrent GEMMs.
  Tensor dy, dx_gates, dh_gates;
  /// Of the state after the step in hand. A cell leaves in `dh` what passes the GEMM by.
  Tensor dh, dc;
};

void lstm_cell_backward(const Layer& layer, int64_t t, const Flow& flow) {
  const Tensors gate = layer.gates_at(t);
  Tensors outputs = split(at(flow.dx_gates, t), 4);
  outputs.insert(outputs.end(), {flow.dc, flow.dh});
  const auto cell = [](Expr i, Expr f, Expr g, Expr o, Expr before, Expr dy, Expr dh_next,
                       Expr dc_next, Expr live) {
    const Expr dh = where(live, dy + dh_next, 0), squashed = tanh(f * before + i * g);
    const Expr dc = where(live, dc_next, 0) + dh * o * (1 - squashed * squashed);
    return std::array{dc * g * i * (1 - i),         dc * before * f * (1 - f),
                      dc * i * (1 - g * g),         dh * squashed * o * (1 - o),
                      where(live, dc * f, dc_next), where(live, 0, dh_next)};
  };
  update(outputs,
         formula(cell, gate[0], gate[1], gate[2], gate[3], at(layer.cells, t),
                 Operand::optional(at(flow.dy, t), 0), flow.dh, flow.dc, layer.live_at(t)));
}

void gru_cell_backward(const Layer& layer, int64_t t, const Flow& flow) {
  const Tensors gate = layer.gates_at(t);
  const Tensors dx = split(at(flow.dx_gates, t), 3), dh = split(at(flow.dh_gates, t), 3);
  const auto cell = [](Expr r, Expr z, Expr n, Expr hn, Expr previous, Expr dy, Expr dh_next,
                       Expr live) {
    const Expr total = where(live, dy + dh_next, 0), dn = total * (1 - z) * (1 - n * n);
    const Expr dr = dn * hn * r * (1 - r), dz = total * (previous - n) * z * (1 - z);
    return std::array{dr, dz, dn, dr, dz, dn * r, where(live, total * z, dh_next)};
  };
  update({dx[0], dx[1], dx[2], dh[0], dh[1], dh[2], flow.dh},
         formula(cell, gate[0], gate[1], gate[2], gate[3], at(layer.previous, t),
                 Operand::optional(at(flow.dy, t), 0), flow.dh, layer.live_at(t)));
}

void elman_cell_backward(const Layer& layer, int64_t t, const Flow& flow) {
  const auto cell = [](Expr y, Expr dy, Expr dh_next, Expr live, Expr rectifies) {
    const Expr dh = dy + dh_next, dsum = where(rectifies, where(y <= 0, 0, dh), dh * (1 - y * y));
    return std::array{where(live, dsum, 0), where(live, 0, dh_next)};
  };
  update({at(flow.dx_gates, t), flow.dh},
         formula(cell, layer.gates_at(t)[0], Operand::optional(at(flow.dy, t), 0), flow.dh,
                 layer.live_at(t), layer.all.stack.cell == Cell::kRelu));
}

/// In the order of prim::Cell.
constexpr std::array kCells = {lstm_cell, gru_cell, elman_cell, elman_cell};
constexpr std::array kCellsBackward = {lstm_cell_backward, gru_cell_backward, elman_cell_backward,
                                       elman_cell_backward};

/// The input's part needs no state, so all steps share one large GEMM.
Tensor input_part(const Layer& layer, const Tensor& x) {
  const DType wide = compute_type(x.dtype());
  Tensor part = empty(x.shape().with(2, layer.rows), wide, x.device());
  if (layer.input_weight.defined()) {
    multiply_into(as_rows(part), as_rows(leading(x, 2, layer.inputs)),
                  transposed(layer.input_weight),
                  layer.input_bias.defined() ? packed(layer.input_bias, wide) : Tensor());
  } else {
    store(part, formula([](Expr gemm, Expr bias) { return gemm + bias; }, x,
                        Operand::optional(layer.input_bias, 0)));
  }
  return part;
}

}  // namespace

void run(const prim::CellLoop& forward) {
  const prim::RecurrentStack& stack = forward.layers.stack;
  const DType wide = compute_type(stack.dtype);
  const Device device = forward.x.device();
  clear_padding(forward.layers.previous, stack.hidden_size);
  clear_padding(forward.between, stack.hidden_size);
  Tensor x = forward.x;
  if (x.dtype() != stack.dtype) {
    x = leading(at(forward.between, stack.layers - 1), 2, stack.input_size);
    copy(x, forward.x);
  }
  for (int64_t l = 0; l < stack.layers; ++l) {
    Layer layer(forward.layers, l);
    if (!layer.gates.defined()) {
      const Tensor unread = empty({stack.kept_values(), stack.batch, layer.width}, wide, device);
      layer.gates = views::expand(views::permute(unread, {1, 2, 0}),
                                  {stack.steps, stack.batch, layer.width, stack.kept_values()});
      if (layer.lstm) layer.cells = empty(layer.previous.shape(), wide, device);
    }
    const Tensor y =
        l + 1 < stack.layers ? leading(at(forward.between, l), 2, layer.width) : forward.y;
    const Tensor from_input = input_part(layer, x);
    const Tensor from_hidden = empty({stack.batch, layer.rows}, wide, device);
    const Tensor hidden_bias =
        layer.hidden_bias.defined() ? packed(layer.hidden_bias, wide) : Tensor();
    copy_or_clear(at(layer.previous, layer.time_of(0)), at(forward.h0, l));
    if (layer.lstm) copy_or_clear(at(layer.cells, layer.time_of(0)), at(forward.c0, l));
    for (int64_t step = 0; step < stack.steps; ++step) {
      const int64_t t = layer.time_of(step), next = layer.time_of(step + 1);
      const Results results =
          step + 1 < stack.steps
              ? Results{at(y, t), at(layer.previous, next), at(layer.cells, next)}
              : Results{at(y, t), at(forward.hn, l), at(forward.cn, l)};
      multiply_into(from_hidden, at(layer.previous, t), transposed(layer.hidden_weight),
                    hidden_bias);
      kCells[static_cast<size_t>(stack.cell)](layer, t, split(at(from_input, t), stack.gates()),
                                              split(from_hidden, stack.gates()), results);
    }
    x = y;
  }
}

void run(const prim::CellLoopBackward& backward) {
  const prim::RecurrentStack& stack = backward.layers.stack;
  const DType wide = compute_type(stack.dtype);
  const Device device = backward.dx_gates.device();
  for (const Tensor& dgates : {backward.dx_gates, backward.dh_gates})
    clear_padding(dgates, stack.gates() * stack.hidden_size);
  Flow flow{.dy = backward.dy, .dh = empty({stack.batch, stack.hidden_size}, wide, device)};
  if (stack.cell == Cell::kLstm) flow.dc = empty_like(flow.dh);

  for (int64_t l = stack.layers - 1; l >= 0; --l) {
    const Layer layer(backward.layers, l);
    flow.dx_gates = leading(at(backward.dx_gates, l), 2, layer.rows);
    flow.dh_gates = leading(at(backward.recurrent_gradients(), l), 2, layer.rows);
    copy_or_clear(flow.dh, at(backward.dhn, l));
    if (layer.lstm) copy_or_clear(flow.dc, at(backward.dcn, l));
    for (int64_t step = stack.steps - 1; step >= 0; --step) {
      const int64_t t = layer.time_of(step);
      kCellsBackward[static_cast<size_t>(stack.cell)](layer, t, flow);
      multiply_into(flow.dh, at(flow.dh_gates, t), layer.hidden_weight, {}, /*accumulate=*/true);
    }
    if (backward.dh0.defined()) copy(at(backward.dh0, l), flow.dh);
    if (backward.dc0.defined()) copy(at(backward.dc0, l), flow.dc);
    if (l > 0 || backward.dx.defined()) {
      flow.dy = empty({stack.steps, stack.batch, layer.inputs}, wide, device);
      multiply_into(as_rows(flow.dy), as_rows(flow.dx_gates), layer.input_weight);
    }
  }
  if (backward.dx.defined()) copy(backward.dx, flow.dy);
}

}  // namespace mezzo::stepwise

#include "mezzo/ops/recurrent.h"

#include "mezzo/autograd/engine.h"
#include "mezzo/core/backend.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/recorder.h"
#include "mezzo/core/services/cell_loop_choice.h"
#include "mezzo/core/services/service.h"
#include "mezzo/ops/recurrent_routes.h"

namespace mezzo {
namespace {

using prim::Cell;
using prim::RecurrentStack;

const Op kLstm("lstm", amp::Rule::kLow), kGru("gru", amp::Rule::kLow), kRnn("rnn", amp::Rule::kLow);

/// Each route on made-up values, with the backward pass if there may be one.
CellLoopChoice::Trials trials_of(const RecurrentStack& stack, Device device) {
  constexpr double kSmall = 1e-3;
  Tensors leaves;
  const auto leaf = [&](const Shape& shape) {
    leaves.push_back(filled(shape, kSmall, stack.dtype, device).requires_grad_(stack.training));
    return leaves.back();
  };
  const Tensor input = leaf({stack.steps, stack.batch, stack.input_size});
  const int64_t width = stack.hidden_size, rows = stack.gates() * width;
  Tensors weights;
  for (int64_t layer = 0; layer < stack.layers; ++layer) {
    weights.insert(weights.end(), {leaf({rows, layer == 0 ? stack.input_size : width}),
                                   leaf({rows, width}), leaf({rows}), leaf({rows})});
  }
  // Single steps come in loops, over which a captured step joins the weights' gradients.
  if (stack.steps == 1) leaves = {input};
  const auto finish = [stack, leaves](const Tensor& output) {
    if (stack.training) autograd::grad({output}, leaves, {output.detach()});
  };
  return {.cell_loops = [=] { finish(cell_loops(stack, input, {}, weights).output); },
          .library = [=] { finish(library_stack(stack, input, {}, weights).output); }};
}

}  // namespace

const Op& op_of(Cell cell) {
  return cell == Cell::kLstm ? kLstm : cell == Cell::kGru ? kGru : kRnn;
}

RecurrentStack checked_stack(Cell cell, const Tensor& input, const RecurrentState& state,
                             const Tensors& weights) {
  const Op& op = op_of(cell);
  MEZZO_CHECK(!weights.empty() && weights.size() % kPerLayer == 0 && weights[1].dim() == 2 &&
                  weights[1].numel() > 0,
              op.name, ": expected two matrices and two biases for each layer");
  MEZZO_CHECK(input.dim() == 3 && input.size(0) > 0 && input.size(2) > 0, op.name,
              ": expected input [steps, batch, features] with at least one step, but got ",
              input.shape());
  op.check_floating(input);
  RecurrentStack stack{.cell = cell,
                       .dtype = op.dtype_for({input, state.hidden, state.cell}),
                       .steps = input.size(0),
                       .batch = input.size(1),
                       .input_size = input.size(2),
                       .hidden_size = weights[1].size(1),
                       .layers = std::ssize(weights) / kPerLayer,
                       .allow_tf32 = allow_tf32().cudnn};
  MEZZO_CHECK(weights[0].size(-1) == stack.input_size, op.name, ": input ", input.shape(), " has ",
              stack.input_size, " features, but weight ", weights[0].shape(), " expects ",
              weights[0].size(-1));
  for (size_t i = 0; i < weights.size(); ++i) {
    const bool is_bias = i % kPerLayer >= 2;
    if (is_bias && !weights[i].defined()) continue;
    Shape expected{stack.gates() * stack.hidden_size};
    if (!is_bias) expected.push_back(i == 0 ? stack.input_size : stack.hidden_size);
    MEZZO_CHECK(weights[i].shape() == expected, op.name, ": layer ", i / kPerLayer,
                " has a parameter of shape ", weights[i].shape(), " where ", expected,
                " is expected");
    op.dtype_for({input, weights[i]});
  }
  check_state_shape(op.name, state, {stack.layers, stack.batch, stack.hidden_size});
  stack.training = needs_tape({input, state.hidden, state.cell}) || needs_tape(weights);
  return stack;
}

RecurrentResult library_stack(const RecurrentStack& stack, const Tensor& input,
                              const RecurrentState& state, const Tensors& weights) {
  Tensors inputs = {input, state.hidden, state.cell};
  inputs.insert(inputs.end(), weights.begin(), weights.end());
  const Device device = input.device();

  prim::Recurrence forward{stack, input, state.hidden, state.cell, weights};
  forward.y = empty({stack.steps, stack.batch, stack.hidden_size}, stack.dtype, device);
  forward.hn = empty({stack.layers, stack.batch, stack.hidden_size}, stack.dtype, device);
  if (stack.cell == Cell::kLstm) forward.cn = empty_like(forward.hn);
  if (stack.batch > 0) {
    forward.reserve = empty({backend(device).reserve_bytes(stack)}, kUInt8, device);
    dispatch(forward);
  }

  std::vector<std::pair<Shape, DType>> wanted(inputs.size());
  for (size_t i = 0; stack.training && i < inputs.size(); ++i) {
    if (inputs[i].defined()) wanted[i] = {inputs[i].shape(), inputs[i].dtype()};
  }
  const auto backward = [stack, device, wanted, reserve = save(forward.reserve)](
                            const Tensors& grads, const Needs& needs) {
    Tensors results(needs.size());
    for (size_t i = 0; i < needs.size(); ++i) {
      if (needs[i]) results[i] = empty(wanted[i].first, wanted[i].second, device);
      if (needs[i] && stack.batch == 0) fill(results[i], 0);
    }
    if (stack.batch == 0) return results;
    dispatch(prim::RecurrenceBackward{
        stack, autograd::graph_is_retained() ? copy_of(reserve.get()) : reserve.get(), grads[0],
        grads[1], grads[2], results[0], results[1], results[2],
        Tensors(results.begin() + 3, results.end())});
    return results;
  };
  record_outputs(op_of(stack.cell).name, std::array{forward.y, forward.hn, forward.cn}, inputs,
                 backward);
  return {forward.y, {forward.hn, forward.cn}};
}

bool prefers_cell_loops(const RecurrentStack& stack, Device device) {
  if (stack.batch == 0) return false;
  auto* choice = service<CellLoopChoice>(device);
  if (choice == nullptr) return true;
  const Recorder::Scope unrecorded(nullptr);
  return choice->prefers_cell_loops(
      stack, [device](const RecurrentStack& trial) { return trials_of(trial, device); });
}

void check_state_shape(const char* op, const RecurrentState& state, const Shape& expected) {
  for (const Tensor& x : {state.hidden, state.cell}) {
    MEZZO_CHECK(!x.defined() || x.shape() == expected, op, ": expected a state of shape ", expected,
                ", but got ", x.shape());
  }
}

RecurrentResult recurrent(Cell cell, const Tensor& input, const RecurrentState& state,
                          const Tensors& weights) {
  const RecurrentStack stack = checked_stack(cell, input, state, weights);
  return prefers_cell_loops(stack, input.device()) ? cell_loops(stack, input, state, weights)
                                                   : library_stack(stack, input, state, weights);
}

}  // namespace mezzo

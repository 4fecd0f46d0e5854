#include "mezzo/autograd/higher_order.h"

#include "mezzo/autograd/grad_mode.h"
#include "mezzo/core/derivative.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/map.h"
#include "mezzo/core/primitives/basic.h"
#include "mezzo/core/views.h"

namespace mezzo::autograd {
namespace {

/// Unlike `sum_to`, this takes a formula whose operands do not span `shape`.
Tensor sum_over(const Shape& shape, const Shape& target, Formula terms, DType dtype,
                Device device) {
  if (shape == target) {
    const bool has_model = !shape.empty() && terms.shape() == shape;
    Tensor result = has_model ? empty_result(terms, dtype) : empty(shape, dtype, device);
    dispatch(prim::Map{std::move(terms), {result}});
    return result;
  }
  Shape kept = target;
  while (kept.size() < shape.size()) kept.insert(0, 1);
  Tensor result = empty(target, dtype, device);
  dispatch(
      prim::Reduce{prim::Reduction::kSum, std::move(terms), shape, {views::reshape(result, kept)}});
  return result;
}

/// A formula that is kept for a backward pass.
struct SavedFormula {
  SavedFormula(Formula whole, const Shape& shape) : rest(std::move(whole)), shape(shape) {
    for (Operand& operand : rest.operands) {
      Tensor& x = operand.tensor;
      wanted.push_back(x.defined() ? Node::Output{x.shape(), x.dtype(), x.device()}
                                   : Node::Output());
      tensors.emplace_back(std::exchange(x, {}));
    }
  }

  Tensors operator()(const Tensors& grads, const Needs& needs) const {
    const bool taped = tape_backward();
    const auto count = static_cast<int>(tensors.size());
    Tensors results(count);
    for (int i = 0; i < count; ++i) {
      if (!needs[i]) continue;
      Formula slope{&derivative(*rest.program, i, count), rest.compute, rest.operands};
      for (int k = 0; k < count; ++k) {
        Operand& operand = slope.operands[k];
        if (!slope.program->reads(k)) {
          operand = {};
        } else {
          operand.tensor = taped ? as_input(k, tensors[k].get()) : tensors[k].get();
        }
      }
      slope.operands.emplace_back(grads[0]);
      results[i] = taped_sum(shape, wanted[i].shape, std::move(slope), wanted[i].dtype);
    }
    return results;
  }

  /// Without its tensors.
  Formula rest;
  Shape shape;
  std::vector<Saved> tensors;
  std::vector<Node::Output> wanted;
};

}  // namespace

Tensor with_producer(const Tensor& values, const Edge& producer) {
  if (!values.defined() || !producer.node || !is_floating(values.dtype())) return values;
  Tensor result = values.detach();
  history_of(result).producer = producer;
  return result;
}

Tensor as_input(size_t i, const Tensor& values) {
  return with_producer(values, running_node()->inputs[i]);
}

Tensor as_output(int i, const Tensor& values) { return with_producer(values, {running_node(), i}); }

Tensor composite_gradient(const Tensor& values, const Tensor& grad,
                          const std::function<Tensor(const Tensor&)>& composite) {
  return composite_gradients({values}, grad, [&](const Tensors& x) { return composite(x[0]); })[0];
}

Tensors composite_gradients(Tensors values, const Tensor& grad,
                            const std::function<Tensor(const Tensors&)>& composite) {
  const char* name = running_node_name();
  std::vector<Edge> exits;
  for (size_t i = 0; i < values.size(); ++i) {
    // A node of its own, at which the inner pass can stop.
    values[i] = record(name, values[i].detach(), {as_input(i, values[i])},
                       [](const Tensor& g) { return g; });
    if (values[i].requires_grad()) exits.push_back(edge_of(values[i]));
  }
  const Tensors found = grad_up_to(exits, {composite(values)}, {grad}, name, /*retain_graph=*/true,
                                   /*create_graph=*/true);
  auto next = found.begin();
  for (Tensor& x : values) x = x.requires_grad() ? *next++ : Tensor();
  return values;
}

Tensor taped_sum(const Shape& shape, const Shape& target, Formula terms, DType dtype) {
  Tensors inputs;
  for (const Operand& operand : terms.operands) inputs.push_back(operand.tensor);
  const Device device = std::ranges::find_if(inputs, &Tensor::defined)->device();
  Tensor result = sum_over(shape, target, terms, dtype, device);
  if (!needs_tape(inputs)) return result;
  return record("formula", result, inputs, SavedFormula(std::move(terms), shape));
}

Tensor taped_sum(const Shape& target, Formula terms) {
  const Shape shape = terms.shape();
  const DType dtype = terms.compute;
  return taped_sum(shape, target, std::move(terms), dtype);
}

Tensors taped_linear(const Tensors& inputs, const Forward& apply, const Forward& transposed) {
  Tensors results;
  {
    const NoGradGuard untaped;
    results = apply(inputs);
  }
  // New handles, as `apply` may return what it was given.
  for (Tensor& result : results) {
    if (result.defined()) result = result.detach();
  }
  if (!needs_tape(inputs)) return results;
  const auto backward = [apply, transposed](const Tensors& grads, const Needs& /*needs*/) {
    return tape_backward() ? taped_linear(grads, transposed, apply) : transposed(grads);
  };
  attach("linear_map", results, inputs, backward, /*reusable=*/false);
  return results;
}

}  // namespace mezzo::autograd

#include "mezzo/ops/stacked_linear.h"

#include "mezzo/amp/float8.h"
#include "mezzo/amp/half_copy.h"
#include "mezzo/autograd/higher_order.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/gemm.h"
#include "mezzo/core/map.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/arithmetic.h"
#include "mezzo/ops/gemm_operands.h"
#include "mezzo/ops/join.h"
#include "mezzo/ops/matmul.h"
#include "mezzo/ops/op.h"
#include "mezzo/ops/view.h"

namespace mezzo {

namespace {

/// For a pass that creates a graph: the gradients of the input, each weight and each bias.
Tensors taped_stacked_gradients(const Tensor& x, const Tensor& matrix, const Tensor& grad,
                                int64_t count) {
  const int64_t outputs = matrix.size(0) / count;
  const Tensor rows = flatten(unsqueeze(autograd::as_input(0, x), 0), 0, -2);
  Tensors grads(1 + 2 * count);
  for (int64_t i = 0; i < count; ++i) {
    const Tensor part = narrow(grad, -1, i * outputs, outputs);
    const Tensor term =
        matmul(part, autograd::as_input(1 + i, views::slice(matrix, 0, i * outputs, outputs)));
    grads[0] = i == 0 ? term : grads[0] + term;
    grads[1 + i] = matmul(transpose(reshape(part, {rows.size(0), outputs}), 0, 1), rows);
    grads[1 + count + i] = part;
  }
  return grads;
}

}  // namespace

Tensor stacked_linear(const Tensor& x, const Tensors& weights, const Tensors& biases,
                      bool stay_stacked) {
  static const Op& op = *Op::all().at("linear");
  MEZZO_CHECK(x.dim() > 0 && !weights.empty() && weights.size() == biases.size(),
              "stacked_linear: expected an input with features, and a bias for each weight");
  for (const Tensors* parts : {&weights, &biases}) {
    for (const Tensor& part : *parts) check_same_device(op.name, {x, part});
  }
  const int64_t count = std::ssize(weights), outputs = biases[0].numel();
  DType dtype = x.dtype();
  for (int64_t i = 0; i < count; ++i) {
    MEZZO_CHECK(
        (weights[i].shape() == Shape{outputs, x.size(-1)}) && biases[i].shape() == Shape{outputs},
        "stacked_linear: weight ", weights[i].shape(), " and bias ", biases[i].shape(),
        " do not map input ", x.shape(), " to ", outputs, " features");
    dtype = op.dtype_for({x, weights[i], biases[i]});
  }
  if (amp::multiplies_in_float8(x, count * outputs, dtype))
    return linear(x, cat(weights), cat(biases));
  const Tensor input = cast(views::as_rows(x), dtype),
               matrix = amp::stacked_operand_for(weights, dtype, stay_stacked);
  const Tensor out = empty({input.size(0), count * outputs}, dtype, x.device());
  multiply_into(out, input, views::transposed(matrix),
                amp::stacked_operand_for(biases, dtype, stay_stacked));

  const auto backward = [=, input = save(input), matrix = save(matrix), shape = x.shape(),
                         x_type = gradient_type(x, dtype),
                         weight_type = gradient_type(weights[0], dtype)](const Tensor& grad,
                                                                         const Needs& needs) {
    if (autograd::tape_backward())
      return taped_stacked_gradients(views::reshape(input.get(), shape), matrix.get(), grad, count);
    const Tensor rows = views::as_rows(grad);
    Tensors grads{needs[0] ? views::reshape(multiply(rows, matrix.get(), x_type), shape)
                           : Tensor()};
    if (std::count(needs.begin() + 1, needs.end(), true) == 0) return grads;
    for (const Tensor& all :
         {multiply(views::transposed(rows), input.get(), weight_type),
          reduce_to({rows.size(1)}, prim::Reduction::kSum, value_of(rows), compute_type(dtype))}) {
      for (int64_t i = 0; i < count; ++i)
        grads.push_back(views::slice(all, 0, i * outputs, outputs));
    }
    return grads;
  };
  Tensors inputs{x};
  inputs.insert(inputs.end(), weights.begin(), weights.end());
  inputs.insert(inputs.end(), biases.begin(), biases.end());
  return record(op.name, views::reshape(out, x.shape().with(x.dim() - 1, out.size(1))), inputs,
                backward);
}

}  // namespace mezzo

#include "mezzo/ops/attention_gradient.h"

#include "mezzo/autograd/higher_order.h"
#include "mezzo/ops/arithmetic.h"
#include "mezzo/ops/matmul.h"
#include "mezzo/ops/view.h"

namespace mezzo {

Tensors taped_attention_gradients(const Tensors& inputs, const Tensor& weights,
                                  const Tensor& dropped, double scale, const Tensors& grads) {
  using autograd::taped_map, autograd::taped_sum;
  const DType wide = compute_type(weights.dtype());
  const Tensor query = inputs[0].to(wide), key = inputs[1].to(wide), value = inputs[2].to(wide);
  const auto across = [](const Tensor& x) { return transpose(x, -1, -2); };
  const Shape rows = weights.shape().with(weights.dim() - 1, 1);

  // The saved weights, as a function of how far the scores move from where they were. That distance
  // is zero, so masks need not be applied again.
  Tensor scores = matmul(query, across(key)) * scale;
  if (inputs[3].defined()) scores = scores + inputs[3];
  const Tensor powers = taped_map([](Expr s, Expr before, Expr w) { return w * exp(s - before); },
                                  scores, scores.detach(), weights);
  const Tensor whole = taped_map([](Expr p, Expr total) { return where(total == 0, 0, p / total); },
                                 powers, taped_sum(rows, value_of(powers)));
  const Tensor kept =
      taped_map([](Expr p, Expr w, Expr d) { return where(w == 0, 0, p * (d / w)); }, whole,
                weights, dropped);

  Tensors results(4);
  Operand through_output = 0;
  if (grads[0].defined()) {
    results[2] = matmul(across(kept), grads[0].to(wide));
    through_output = matmul(grads[0].to(wide), across(value));
  }
  const Tensor pulls = taped_map([](Expr d, Expr a, Expr b) { return d * (a + b); }, kept,
                                 through_output, Operand::optional(grads[1], 0));
  results[3] = pulls - whole * taped_sum(rows, value_of(pulls));
  results[0] = matmul(results[3], key) * scale;
  results[1] = matmul(across(results[3]), query) * scale;
  return results;
}

}  // namespace mezzo

#include "mezzo/ops/fused_attention.h"

#include "mezzo/autograd/higher_order.h"
#include "mezzo/autograd/tape.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/map.h"
#include "mezzo/core/random.h"
#include "mezzo/core/services/service.h"
#include "mezzo/core/views.h"
#include "mezzo/lowering/attention_results.h"
#include "mezzo/lowering/distinct_rows.h"
#include "mezzo/ops/attention_gradient.h"
#include "mezzo/ops/creation.h"
#include "mezzo/ops/ordering.h"
#include "mezzo/ops/rearrange.h"
#include "mezzo/ops/view.h"

namespace mezzo {
namespace {

/// A row of a mask that is all like -1e9 would leave its log-sum no digits, and so spoil its
/// gradient. Raising a whole row changes no weight.
Tensor levelled(const Tensor& mask) {
  const Tensor rows = views::distinct_rows(mask);
  const Tensor peaks =
      reduce_to(rows.shape().with(3, 1), prim::Reduction::kMax, value_of(rows), rows.dtype());
  const auto level = [](Expr x, Expr peak) {
    return where(peak < -1024 && isfinite(peak), x - peak, x);
  };
  return views::expand(map(level, rows, peaks), mask.shape());
}

/// Which tokens of packed sequences see each other.
Tensor visible_pairs(const Tensor& starts, int64_t tokens) {
  const Tensor sequences =
      searchsorted(starts, arange(0, tokens, 1, kInt32, starts.device()), true);
  const auto are_together = [](Expr a, Expr b, Expr none) { return a == b && a != none; };
  return evaluate(formula(are_together, views::unsqueeze(sequences, 1), sequences, starts.numel()),
                  kBool);
}

/// For a pass that creates a graph, which has to store the weights after all.
Tensors taped_fused_gradients(const prim::AttentionInputs& used, const Tensor& grad) {
  const Tensor mask = used.is_packed() ? visible_pairs(used.starts, used.query.size(2)) : used.mask;
  using autograd::as_input;
  const int64_t group = used.heads() / used.key.size(1);
  const auto for_each_head = [&](const Tensor& x) {
    return group > 1 ? repeat_interleave(x, group, 1) : x;
  };
  Tensors inputs{as_input(0, used.query),
                 for_each_head(as_input(1, used.key)),
                 for_each_head(as_input(2, used.value)),
                 {}};
  if (used.learns_mask) inputs[3] = as_input(3, filled(mask.shape(), 0, kFloat32, mask.device()));
  const Tensor weights =
      attend(used.query, inputs[1].detach(), inputs[2].detach(),
             {.attn_mask = mask, .is_causal = used.is_causal, .scale = used.scale})
          .weights;
  Tensors grads = taped_attention_gradients(inputs, weights, weights, used.scale, {grad, {}});
  for (int i = 1; group > 1 && i < 3; ++i) grads[i] = unflatten(grads[i], 1, {-1, group}).sum({2});
  if (!used.learns_mask) grads[3] = {};
  return grads;
}

}  // namespace

bool can_fuse(const prim::AttentionInputs& inputs) {
  auto* support = service<prim::AttentionSupport>(inputs.query.device());
  return support != nullptr && inputs.query.numel() > 0 && inputs.value.numel() > 0 &&
         inputs.sequences() > 0 && inputs.dropout_p < 1 &&
         (!inputs.learns_mask || (!inputs.is_causal && inputs.scale != 0)) &&
         support->accepts(inputs);
}

Tensor fused_attention(const char* op, prim::AttentionInputs inputs) {
  const std::array given{inputs.query, inputs.key, inputs.value, inputs.mask};
  const Device device = inputs.query.device();
  if (inputs.mask.defined() && inputs.mask.dtype() != kBool) inputs.mask = levelled(inputs.mask);
  if (inputs.dropout_p > 0) inputs.noise = default_generator(device).draw();
  const Tensor output = empty_heads(inputs.query.shape().with(3, inputs.value.size(3)), given[0]);
  const Tensor log_sums = empty({inputs.sequences(), inputs.heads(), inputs.queries(), 1},
                                compute_type(output.dtype()), device);
  dispatch(prim::Attention{inputs, output, log_sums});

  static constexpr std::array kSaved{&prim::AttentionInputs::query, &prim::AttentionInputs::key,
                                     &prim::AttentionInputs::value, &prim::AttentionInputs::mask,
                                     &prim::AttentionInputs::starts};
  std::array<Saved, kSaved.size()> saved;
  for (size_t i = 0; i < saved.size(); ++i) saved[i] = save(std::exchange(inputs.*kSaved[i], {}));
  return record(
      op, output, given, [inputs, saved, log_sums, output = save(output)](const Tensor& grad) {
        prim::AttentionInputs used = inputs;
        for (size_t i = 0; i < saved.size(); ++i) used.*kSaved[i] = saved[i].get();
        // Which weights a kernel has dropped is its own affair, so they cannot be made
        // again.
        if (used.dropout_p == 0 && autograd::tape_backward())
          return taped_fused_gradients(used, grad);
        Tensors grads = empty_gradients(used.query, used.key, used.value);
        prim::AttentionBackward backward{std::move(used), output.get(), log_sums, grad,
                                         grads[0],        grads[1],     grads[2]};
        if (inputs.learns_mask)
          backward.dproducts = empty(backward.products_shape(), grads[0].dtype(), grad.device());
        dispatch(backward);
        grads.push_back(inputs.learns_mask
                            ? evaluate(mask_gradient(backward), backward.inputs.mask.dtype())
                            : Tensor());
        return grads;
      });
}

}  // namespace mezzo

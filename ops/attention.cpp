#include "mezzo/ops/attention.h"

#include <cmath>
#include <limits>

#include "mezzo/autograd/higher_order.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/gemm.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/attention_gradient.h"
#include "mezzo/ops/fused_attention.h"
#include "mezzo/ops/gather.h"
#include "mezzo/ops/gemm_operands.h"
#include "mezzo/ops/op.h"
#include "mezzo/ops/random.h"
#include "mezzo/ops/rows.h"
#include "mezzo/ops/view.h"

namespace mezzo {
namespace {

using views::transposed;

const Op kAttention("scaled_dot_product_attention", amp::Rule::kLow);
constexpr double kHidden = -std::numeric_limits<double>::infinity();

Shape with_matrix(Shape batch, const Tensor& x) {
  batch.push_back(x.size(-2));
  batch.push_back(x.size(-1));
  return batch;
}

/// [..., rows, columns] as [batch, rows, columns], and back.
Shape flat_shape(const Tensor& x) { return with_matrix({batch_of(x).numel()}, x); }
Tensor flattened(const Tensor& x) { return views::reshape(x, flat_shape(x)); }
Tensor unflattened(const Tensor& x, const Shape& batch) {
  return views::reshape(x, with_matrix(batch, x));
}

/// Query, key and value as flat batches of `dtype`. Heads that were split off one projection all
/// need a copy, and get it in one launch.
Tensors as_batches(Tensors inputs, const Shape& batch, DType dtype) {
  bool together = true;
  for (Tensor& x : inputs) {
    x = views::expand(x, with_matrix(batch, x));
    together &= x.shape() == inputs[0].shape() && x.numel() > 0 &&
                (x.dtype() != dtype || !views::try_reshape(x, flat_shape(x)));
  }
  if (together) {
    Tensors copies(3);
    for (Tensor& x : copies) x = empty(inputs[0].shape(), dtype, inputs[0].device());
    const auto each = [](Expr q, Expr k, Expr v) { return std::array{q, k, v}; };
    store(copies, formula(each, inputs[0], inputs[1], inputs[2]));
    inputs = std::move(copies);
  }
  for (Tensor& x : inputs) x = flattened(x.dtype() == dtype ? x : packed(x, dtype));
  return inputs;
}

/// The weights of the keys before and after dropout; without dropout they are one tensor.
struct Weights {
  Tensor whole, dropped;
};

/// The first operands of each pass of the softmax, and the score that they make.
Expr masked_score() {
  const auto [score, scale, added, visible, key, query] =
      std::array{Expr::input(0), Expr::input(1), Expr::input(2),
                 Expr::input(3), Expr::input(4), Expr::input(5)};
  return where(visible && key <= query, score * scale + added, kHidden);
}

Weights masked_softmax(const Tensor& scores, const AttentionOptions& options, double scale,
                       DType dtype) {
  static const Expr kScore = masked_score(), kPeak = Expr::input(6), kTotal = Expr::input(7),
                    kNoise = Expr::input(8), kRate = Expr::input(9), kBoost = Expr::input(10);
  static const Expr kPower = exp(kScore - kPeak);
  static const Expr kWeight = where(kPeak == kHidden, 0, kPower * (1 / kTotal));
  const auto score = [] { return kScore; };
  const auto power = [] { return kPower; };
  const auto weight = [] { return kWeight; };
  const auto with_dropout = [] {
    return std::array{kWeight, where(kNoise >= kRate, kWeight * kBoost, 0)};
  };

  const Tensor& mask = options.attn_mask;
  const bool boolean = mask.defined() && mask.dtype() == kBool;
  const int last = scores.dim() - 1;
  Operands operands{scores,
                    scale,
                    boolean ? Operand(0) : Operand::optional(mask, 0),
                    boolean ? Operand(mask) : Operand(1),
                    options.is_causal ? Operand::coordinate(last) : Operand(0),
                    options.is_causal ? Operand::coordinate(last - 1) : Operand(0)};
  const auto pass = [&](const auto& function) {
    return Formula{&program_of(function), scores.dtype(), operands};
  };
  Rows rows(scores, last);
  operands.emplace_back(rows.max(pass(score)));
  operands.emplace_back(rows.sum(pass(power)));
  const double p = options.dropout_p;
  if (p == 0) {
    const Tensor whole = rows.finish(pass(weight), dtype);
    return {whole, whole};
  }
  operands.insert(operands.end(),
                  {default_generator(scores.device()).draw(), p, p < 1 ? 1 / (1 - p) : 0.0});
  Weights weights{empty_like(scores, dtype), empty_like(scores, dtype)};
  rows.finish({weights.whole, weights.dropped}, pass(with_dropout));
  return weights;
}

/// The gradient of the scores, times `scale`, from the two that reach the weights after dropout.
Tensor score_gradient(const Weights& weights, const Operand& through_output, const Operand& direct,
                      double scale, DType dtype) {
  Rows rows(weights.whole, 2);
  const Tensor overlap = rows.sum(formula([](Expr d, Expr a, Expr b) { return d * (a + b); },
                                          weights.dropped, through_output, direct));
  const auto remainder = [](Expr w, Expr d, Expr a, Expr b, Expr s, Expr factor) {
    return (d * (a + b) - w * s) * factor;
  };
  return rows.finish(
      formula(remainder, weights.whole, weights.dropped, through_output, direct, overlap, scale),
      dtype);
}

Tensor with_heads(const Tensor& x, const Tensor& query) {
  MEZZO_CHECK(x.dim() > 2 && query.dim() > 2 && x.size(-3) > 0 && query.size(-3) % x.size(-3) == 0,
              kAttention.name, ": with enable_gqa, the heads of ", x.shape(),
              " must divide those of query ", query.shape());
  if (x.size(-3) == query.size(-3)) return x;
  const Tensor apart = unsqueeze(x, -3);
  const Shape repeated = apart.shape().with(x.dim() - 2, query.size(-3) / x.size(-3));
  return flatten(expand(apart, repeated), -4, -3);
}

/// Returns the broadcast leading dimensions.
Shape check_inputs(const Tensor& query, const Tensor& key, const Tensor& value,
                   const Tensor& mask) {
  const char* op = kAttention.name;
  kAttention.check_floating(query);
  MEZZO_CHECK(std::min({query.dim(), key.dim(), value.dim()}) >= 2 &&
                  query.size(-1) == key.size(-1) && key.size(-2) == value.size(-2),
              op, ": expected query [..., L, E], key [..., S, E] and value [..., S, V], but got ",
              query.shape(), ", ", key.shape(), " and ", value.shape());
  const Shape batch =
      broadcast_shapes(op, broadcast_shapes(op, batch_of(query), batch_of(key)), batch_of(value));
  if (!mask.defined()) return batch;
  check_same_device(op, {query, mask});
  MEZZO_CHECK(mask.dtype() == kBool || is_floating(mask.dtype()), op,
              ": attn_mask must be bool or floating-point, but is ", mask.dtype());
  const Shape scores = with_matrix(batch, query).with(batch.size() + 1, key.size(-2));
  MEZZO_CHECK(broadcasts_to(mask.shape(), scores), op, ": attn_mask ", mask.shape(),
              " does not broadcast to the scores, ", scores);
  return batch;
}

double scale_of(const Tensor& query, const AttentionOptions& options) {
  return options.scale.value_or(1 / std::sqrt(std::max<int64_t>(query.size(-1), 1)));
}

/// Broadcast to `batch`, which has at most two dimensions, as [batch, heads, rows, columns].
Tensor as_heads(const Tensor& x, Shape batch, int64_t rows, int64_t columns) {
  while (batch.size() < 2) batch.insert(0, 1);
  const Shape shape{batch[0], batch[1], rows, columns};
  if (x.shape() == shape) return x;
  // Adding dimensions of size 1 is a view both ways, but the gradient of `expand` is a sum.
  return x.numel() == shape.numel() ? view(x, shape) : expand(x, shape);
}

prim::AttentionInputs kernel_inputs(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const Shape& batch, const AttentionOptions& options) {
  check_probability(kAttention.name, options.dropout_p);
  const DType dtype = kAttention.dtype_for({query, key, value});
  const auto heads = [&](const Tensor& x) {
    return as_heads(x.to(dtype), options.enable_gqa ? batch_of(x) : batch, x.size(-2), x.size(-1));
  };
  const Tensor& mask = options.attn_mask;
  return {.query = heads(query),
          .key = heads(key),
          .value = heads(value),
          .mask = mask.defined() ? as_heads(mask, batch, query.size(-2), key.size(-2)) : mask,
          .learns_mask = mask.defined() && needs_tape({mask}),
          .is_causal = options.is_causal,
          .scale = scale_of(query, options),
          .dropout_p = options.dropout_p};
}

/// Fused attention in which each key head serves several query heads. Undefined if the backend
/// needs them repeated.
Tensor attend_in_groups(const Tensor& query, const Tensor& key, const Tensor& value,
                        const AttentionOptions& options) {
  if (query.dim() != 4 || key.dim() != 4 || value.dim() != 4 || batch_of(key) != batch_of(value) ||
      key.numel() == 0 || key.size(0) != query.size(0) || query.size(1) % key.size(1) != 0)
    return {};
  const auto first_head = [](const Tensor& x) { return views::slice(x, 1, 0, 1); };
  const Shape batch = check_inputs(query, first_head(key), first_head(value), options.attn_mask);
  prim::AttentionInputs inputs = kernel_inputs(query, key, value, batch, options);
  return can_fuse(inputs) ? fused_attention(kAttention.name, std::move(inputs)) : Tensor();
}

/// Packed attention by way of padding, for [tokens, heads, features].
Tensor attend_padded(const Tensor& query, const Tensor& key, const Tensor& value,
                     const Packing& packing, AttentionOptions options) {
  const int64_t tokens = query.size(0), count = packing.starts.numel() - 1;
  const Tensor bounds = views::unsqueeze(packing.starts, 1);
  const Tensor source = empty({count, packing.longest}, kInt64, query.device()),
               target = empty_like(source), visible = empty_like(source, kBool);
  // Padding reads place 0, and is written to a spare place after the last.
  const auto locate = [](Expr start, Expr end, Expr step, Expr spare) {
    const Expr place = start + step, is_real = place >= 0 && place < minimum(end, spare);
    return std::array{where(is_real, place, 0), where(is_real, place, spare), is_real};
  };
  store({source, target, visible},
        formula(locate, views::slice(bounds, 0, 0, count), views::slice(bounds, 0, 1, count),
                Operand::coordinate(1), tokens));
  const auto padded = [&](const Tensor& x) {
    return transpose(unflatten(index_select(x, 0, flatten(source)), 0, source.shape()), 1, 2);
  };
  options.attn_mask = views::reshape(visible, {count, 1, 1, packing.longest});
  const Tensor mixed = flatten(
      transpose(attend(padded(query), padded(key), padded(value), options).output, 1, 2), 0, 1);
  const Tensor blank = filled(query.shape().with(0, tokens + 1), 0, mixed.dtype(), mixed.device());
  return narrow(index_add(blank, 0, flatten(target), mixed), 0, 0, tokens);
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  if (options.enable_gqa) {
    if (Tensor output = attend_in_groups(query, key, value, options); output.defined())
      return output;
    AttentionOptions plain = options;
    plain.enable_gqa = false;
    return scaled_dot_product_attention(query, with_heads(key, query), with_heads(value, query),
                                        plain);
  }
  const Shape batch = check_inputs(query, key, value, options.attn_mask);
  if (batch.size() <= 2) {
    prim::AttentionInputs inputs = kernel_inputs(query, key, value, batch, options);
    if (can_fuse(inputs)) {
      const Tensor output = fused_attention(kAttention.name, std::move(inputs));
      return batch.size() == 2 ? output : view(output, with_matrix(batch, output));
    }
  }
  return attend(query, key, value, options).output;
}

Tensor packed_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                        const Packing& packing, const AttentionOptions& options) {
  constexpr const char* kName = "packed_attention";
  const Tensor& starts = packing.starts;
  kAttention.check_floating(query);
  check_same_device(kName, {query, starts});
  MEZZO_CHECK(query.dim() == 3 && key.shape() == query.shape() && value.shape() == query.shape(),
              kName, ": expected three equal [tokens, heads, features], but got ", query.shape(),
              ", ", key.shape(), " and ", value.shape());
  MEZZO_CHECK(starts.dtype() == kInt32 && starts.dim() == 1 && starts.numel() > 1, kName,
              ": starts must be int32 [sequences + 1], but is ", describe(starts));
  MEZZO_CHECK_AS(ValueError, packing.longest > 0, kName, ": longest must be positive, but is ",
                 packing.longest);
  MEZZO_CHECK_AS(ValueError, !options.attn_mask.defined() && !options.enable_gqa, kName,
                 ": attn_mask and enable_gqa are not supported");
  prim::AttentionInputs inputs = kernel_inputs(transpose(query, 0, 1), transpose(key, 0, 1),
                                               transpose(value, 0, 1), {query.size(1)}, options);
  inputs.starts = packed(starts);
  inputs.longest = packing.longest;
  if (!can_fuse(inputs)) return attend_padded(query, key, value, packing, options);
  return transpose(squeeze(fused_attention(kAttention.name, std::move(inputs)), Shape{0}), 0, 1);
}

AttentionResult attend(const Tensor& query, const Tensor& key, const Tensor& value,
                       const AttentionOptions& options) {
  if (options.enable_gqa) {
    AttentionOptions plain = options;
    plain.enable_gqa = false;
    return attend(query, with_heads(key, query), with_heads(value, query), plain);
  }
  const Shape batch = check_inputs(query, key, value, options.attn_mask);
  check_probability(kAttention.name, options.dropout_p);
  const DType dtype = kAttention.dtype_for({query, key, value}), wide = compute_type(dtype);
  const double scale = scale_of(query, options);

  const Tensors flat = as_batches({query, key, value}, batch, dtype);
  const Weights weights = masked_softmax(
      unflattened(multiply(flat[0], transposed(flat[1]), wide), batch), options, scale, dtype);
  const Tensor dropped = flattened(weights.dropped);
  const std::array outputs{unflattened(multiply(dropped, flat[2], dtype), batch), weights.dropped};

  const auto backward = [=, q = save(flat[0]), k = save(flat[1]), v = save(flat[2]),
                         whole = save(flattened(weights.whole)),
                         dropped = save(dropped)](const Tensors& grads, const Needs& needs) {
    const Weights used{whole.get(), dropped.get()};
    if (autograd::tape_backward()) {
      Tensors inputs{q.get(), k.get(), v.get(), Tensor()};
      for (int i = 0; i < 3; ++i) inputs[i] = autograd::as_input(i, unflattened(inputs[i], batch));
      const Tensor before = unflattened(used.whole, batch);
      if (autograd::running_node()->inputs[3].node)
        inputs[3] = autograd::as_input(3, filled(before.shape(), 0, wide, before.device()));
      return taped_attention_gradients(inputs, before, unflattened(used.dropped, batch), scale,
                                       grads);
    }
    const auto gemm = [&](bool needed, const Tensor& a, const Tensor& b) {
      return needed ? unflattened(multiply(a, b, dtype), batch) : Tensor();
    };
    Tensors results(4);
    Operand through_output = 0;
    if (grads[0].defined()) {
      const Tensor grad = flattened(grads[0]);
      results[2] = gemm(needs[2], transposed(used.dropped), grad);
      through_output = multiply(grad, transposed(v.get()), wide);
    }
    const Operand direct = grads[1].defined() ? Operand(flattened(grads[1])) : Operand(0);
    const Tensor scores = score_gradient(used, through_output, direct, scale, dtype);
    results[0] = gemm(needs[0], scores, k.get());
    results[1] = gemm(needs[1], transposed(scores), q.get());
    if (needs[3])
      results[3] = unflattened(score_gradient(used, through_output, direct, 1, wide), batch);
    return results;
  };
  record_outputs(kAttention.name, outputs, std::array{query, key, value, options.attn_mask},
                 backward);
  return {outputs[0], outputs[1]};
}

}  // namespace mezzo

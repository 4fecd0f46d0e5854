#include "mezzo/ops/sync_batch_norm.h"

#include "mezzo/core/views.h"
#include "mezzo/ops/memory_format.h"
#include "mezzo/ops/op.h"
#include "mezzo/ops/rows.h"

namespace mezzo {
namespace {

/// Stores a formula's results, one for each channel, as the rows of a float64 tensor that all peers
/// add up, and returns those rows.
Tensors sum_across(Peers& peers, const Shape& channel, Formula terms) {
  Shape shape = channel;
  shape.insert(0, std::ssize(terms.program->results()));
  const Tensor totals = empty(shape, kFloat64, terms.operands[0].tensor.device());
  Tensors rows;
  for (int64_t i = 0; i < shape[0]; ++i) rows.push_back(views::select(totals, 0, i));
  terms.compute = kFloat64;
  store(rows, std::move(terms));
  peers.sum(totals);
  return rows;
}

/// For each channel of the whole batch, in the type in which the input is calculated.
struct Statistics {
  Tensor count, mean, variance, inverse_deviation;
};

/// Each peer sums its distances from one of its own values, which stays accurate where the mean
/// dwarfs the variance. Plain moments are formed from those only in float64.
Statistics measure(const Tensor& x, const Shape& channel, double eps, Peers& peers) {
  const Operand shift = x.numel() > 0 ? Operand(views::corner(x, channel)) : Operand(0);
  const auto powers = [](Expr v, Expr s) { return std::array{v - s, (v - s) * (v - s)}; };
  const Tensors sums = sums_to(channel, formula(powers, x, shift));
  const auto moments = [](Expr first, Expr second, Expr s, Expr n) {
    return std::array{n, first + n * s, second + s * (2 * first + n * s)};
  };
  const int64_t count = x.numel() / std::max<int64_t>(channel.numel(), 1);
  const Tensors totals =
      sum_across(peers, channel, formula(moments, sums[0], sums[1], shift, count));

  const auto derive = [](Expr n, Expr first, Expr second, Expr e) {
    const Expr mean = first / maximum(n, 1);
    const Expr variance = maximum(second / maximum(n, 1) - mean * mean, 0);
    return std::array{n, mean, variance, 1 / sqrt(variance + e)};
  };
  Tensors found(4);
  for (Tensor& values : found) values = empty_like(sums[0]);
  store(found, formula(derive, totals[0], totals[1], totals[2], eps));
  return {found[0], found[1], found[2], found[3]};
}

Operand per_channel(const Tensor& vector, const Shape& channel, Scalar fallback) {
  return vector.defined() ? Operand(views::reshape(vector, channel)) : Operand(fallback);
}

Tensors gradients(const Tensor& x, const Tensor& grad, const Tensor& gain, const Statistics& used,
                  Peers& peers, const Needs& needs) {
  const Shape& channel = gain.shape();
  const auto products = [](Expr v, Expr g, Expr m, Expr r) {
    return std::array{g * (v - m) * r, g};
  };
  const Tensors own =
      sums_to(channel, formula(products, x, grad, used.mean, used.inverse_deviation));
  Tensors grads = {{}, views::reshape(own[0], {x.size(1)}), views::reshape(own[1], {x.size(1)})};
  if (!needs[0]) return grads;

  const auto shares = [](Expr a, Expr b, Expr n, Expr r) { return std::array{a * r / n, b / n}; };
  const Tensors all = sum_across(
      peers, channel, formula(shares, own[0], own[1], used.count, used.inverse_deviation));
  const auto whole = [](Expr g, Expr v, Expr m, Expr slope, Expr average, Expr k) {
    return (g - average - (v - m) * slope) * k;
  };
  Formula values = formula(whole, grad, x, used.mean, all[0], all[1], gain);
  values.compute = gain.dtype();
  store(grads[0] = empty_like(x), std::move(values));
  return grads;
}

}  // namespace

Tensor sync_batch_norm(const Tensor& x, const RunningStatistics& running, const Tensor& weight,
                       const Tensor& bias, double eps, const std::shared_ptr<Peers>& peers) {
  const Op& op = *Op::all().at("batch_norm");
  check_channel_norm(op, x, {weight, bias, running.mean, running.variance});
  const Shape channel = Shape::filled(x.dim(), 1).with(1, x.size(1));
  const Statistics used = measure(x, channel, eps, *peers);
  if (running.mean.defined()) {
    // Not finite for a count below 2, which leaves the averages as they are.
    const auto unbias = [](Expr v, Expr n) { return v * n / maximum(n - 1, 0); };
    follow_batch(running, used.mean, map(unbias, used.variance, used.count));
  }
  const Tensor gain = map([](Expr r, Expr w) { return r * w; }, used.inverse_deviation,
                          per_channel(weight, channel, 1));
  const Tensor y = in_format_of(empty_like(x, op.dtype_for(x)), x);
  store(y, formula([](Expr v, Expr m, Expr k, Expr b) { return (v - m) * k + b; }, x, used.mean,
                   gain, per_channel(bias, channel, 0)));
  return record(op.name, y, {x, weight, bias},
                [x = save(x), gain, used, peers](const Tensor& grad, const Needs& needs) {
                  return gradients(x.get(), grad, gain, used, *peers, needs);
                });
}

}  // namespace mezzo

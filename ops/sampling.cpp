#include "mezzo/ops/sampling.h"

#include <limits>

#include "mezzo/core/copy.h"
#include "mezzo/core/map.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/logic.h"
#include "mezzo/ops/ordering.h"
#include "mezzo/ops/reduction.h"
#include "mezzo/ops/require.h"
#include "mezzo/ops/scan.h"

namespace mezzo {
namespace {

void check_weights(const Tensor& weights, int64_t positive_needed) {
  // One bad weight outweighs any number of good ones.
  const auto merit = [](Expr w) { return where(w >= 0 && isfinite(w), w > 0, -0x1p62); };
  const Tensor merits =
      sum_to(weights.shape().with(weights.dim() - 1, 1), formula(merit, weights), kFloat64);
  require_all(merits >= positive_needed,
              "multinomial: weights must be finite and not negative, and each row needs "
              "enough positive ones to draw from");
}

}  // namespace

Tensor randperm(int64_t count, DType dtype, Device device, const OptionalGenerator& generator) {
  const Tensor keys = empty({count}, kInt64, device);
  MEZZO_CHECK(count - 1 <= largest_count(dtype), "randperm: ", dtype, " cannot tell ", count,
              " positions apart");
  return cast(argsort(random_(keys, 0, std::numeric_limits<int64_t>::max(), generator)), dtype);
}

Tensor multinomial(const Tensor& weights, int64_t count, bool replacement,
                   const OptionalGenerator& generator) {
  MEZZO_CHECK((weights.dim() == 1 || weights.dim() == 2) && is_floating(weights.dtype()) &&
                  weights.size(-1) > 0,
              "multinomial: expected one or more rows of floats, but got ", describe(weights));
  const int last = weights.dim() - 1;
  const int64_t choices = weights.size(last);
  MEZZO_CHECK(count > 0 && (replacement || count <= choices), "multinomial: cannot draw ", count,
              " samples from ", choices, replacement ? "" : " without replacement");
  check_weights(weights, replacement ? 1 : count);

  if (replacement && count > 1) {
    const Tensor running = cumsum(weights.detach(), last, kFloat64);
    const Tensor noise = empty(weights.shape().with(last, count), kInt64, weights.device());
    const Tensor targets = map([](Expr bits, Expr total) { return bits * 0x1p-52 * total; },
                               random_(noise, 0, int64_t{1} << 52, generator),
                               views::slice(running, last, choices - 1, 1));
    return searchsorted(running, targets, /*right=*/true);
  }
  // A race of exponential clocks, each as fast as its weight, ends in the order of the draws.
  const Tensor times = empty(weights.shape(), compute_type(weights.dtype()), weights.device());
  return topk(map([](Expr time, Expr w) { return log(w) - log(time); },
                  exponential_(times, 1, generator), weights),
              count)
      .indices;
}

}  // namespace mezzo

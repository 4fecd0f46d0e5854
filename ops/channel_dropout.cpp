#include "mezzo/ops/channel_dropout.h"

#include "mezzo/core/map.h"
#include "mezzo/ops/elementwise.h"
#include "mezzo/ops/random.h"

namespace mezzo {
namespace {

const Elementwise kChannelDropout(
    "channel_dropout", Domain::kLikeFirst, [](Expr x, Expr factor) { return x * factor; },
    [](Expr g, Expr, Expr factor) { return g * factor; });

/// Draws once for each entry of the first `leading` dimensions, of an input of rank `most` or less.
Tensor drop_channels(const char* op, const Tensor& x, int least, int most, int leading, double p,
                     bool training, bool inplace) {
  check_probability(op, p);
  kChannelDropout.check_floating(x);
  MEZZO_CHECK(x.dim() >= least && x.dim() <= most, op, ": expected from ", least, " to ", most,
              " dimensions, but the input is ", x.shape());
  if (!training || p == 0) return x;
  Shape shape = x.shape();
  std::fill(shape.begin() + leading, shape.end(), 1);
  const Tensor factors = empty(shape, compute_type(x.dtype()), x.device());
  Formula values =
      formula([](Expr noise, Expr rate, Expr boost) { return where(noise >= rate, boost, 0); },
              default_generator(x.device()).draw(), p, p < 1 ? 1 / (1 - p) : 0.0);
  values.compute = factors.dtype();
  store(factors, std::move(values));
  return inplace ? kChannelDropout.in_place(x, factors) : kChannelDropout(x, factors);
}

}  // namespace

Tensor dropout1d(const Tensor& x, double p, bool training, bool inplace) {
  return drop_channels("dropout1d", x, 2, 3, x.dim() - 1, p, training, inplace);
}

Tensor dropout2d(const Tensor& x, double p, bool training, bool inplace) {
  return drop_channels("dropout2d", x, 2, 4, 2, p, training, inplace);
}

Tensor dropout3d(const Tensor& x, double p, bool training, bool inplace) {
  return drop_channels("dropout3d", x, 4, 5, x.dim() - 3, p, training, inplace);
}

}  // namespace mezzo

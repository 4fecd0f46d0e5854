#include "mezzo/ops/special.h"

#include <limits>
#include <numbers>

#include "mezzo/ops/elementwise.h"

namespace mezzo {
namespace {

using std::numbers::pi;

/// The Bernoulli numbers B2, B4 and so on. From kAsymptotic on, Stirling's series with these terms
/// is as exact as float64.
constexpr std::array kBernoulli = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                   5.0 / 66, -691.0 / 2730, 7.0 / 6};
constexpr int kAsymptotic = 10;

/// The sum of B(2k) / (divisor(2k) z^2k).
Expr bernoulli_series(const Expr& z, double (*divisor)(double)) {
  const Expr inverse_square = 1 / (z * z);
  Expr sum = 0;
  for (size_t k = kBernoulli.size(); k > 0; --k)
    sum = (sum + kBernoulli[k - 1] / divisor(2 * static_cast<double>(k))) * inverse_square;
  return sum;
}

/// An argument of the gamma function, brought to where the series holds: a negative one is
/// reflected, and a small one raised by the recurrence.
struct GammaArgument {
  explicit GammaArgument(const Expr& x)
      : reflected(where(x < 0, 1 - x, x)),
        is_raised(reflected < kAsymptotic),
        z(reflected + is_raised * kAsymptotic),
        angle(pi * (x - round(x))) {}

  /// The sum of `term` over the arguments that the recurrence has stepped past.
  Expr steps(Expr (*term)(const Expr&)) const {
    Expr sum = term(reflected);
    for (int i = 1; i < kAsymptotic; ++i) sum = sum + term(reflected + i);
    return where(is_raised, sum, 0);
  }

  /// `angle` is pi x, less the whole periods that would cost it digits.
  Expr reflected, is_raised, z, angle;
};

Expr log_gamma(const Expr& x) {
  const GammaArgument a(x);
  const Expr positive = (a.z - 0.5) * log(a.z) - a.z + std::log(2 * pi) / 2 +
                        a.z * bernoulli_series(a.z, [](double n) { return n * (n - 1); }) -
                        a.steps([](const Expr& v) { return log(v); });
  const Expr finite = where(x < 0, log(pi / abs(sin(a.angle))) - positive, positive);
  return where(x == 1 || x == 2, 0, where(isfinite(x), finite, abs(x)));
}

Expr psi(const Expr& x) {
  const GammaArgument a(x);
  const Expr positive = log(a.z) - 0.5 / a.z - bernoulli_series(a.z, [](double n) { return n; }) -
                        a.steps([](const Expr& v) { return 1 / v; });
  const Expr negative =
      where(a.angle == 0, std::numeric_limits<double>::quiet_NaN(), positive - pi / tan(a.angle));
  return where(x < 0, negative, positive);
}

Expr trigamma(const Expr& x) {
  const GammaArgument a(x);
  const Expr positive = (1 + 0.5 / a.z + bernoulli_series(a.z, [](double) { return 1.0; })) / a.z +
                        a.steps([](const Expr& v) { return 1 / (v * v); });
  // As in PyTorch, the rounding of pi x keeps this finite at the negative poles.
  const Expr wave = sin(pi * x);
  return where(x < 0, pi * pi / (wave * wave) - positive, positive);
}

const Elementwise kLgamma("lgamma", Domain::kPreciseReals, log_gamma,
                          [](Expr g, Expr x) { return g * psi(x); });
const Elementwise kDigamma("digamma", Domain::kPreciseReals, psi,
                           [](Expr g, Expr x) { return g * trigamma(x); });
const Elementwise kErfc(
    "erfc", Domain::kPreciseReals, [](Expr x) { return 2 * normal_cdf(-std::numbers::sqrt2 * x); },
    [](Expr g, Expr x) { return g * (-2 * std::numbers::inv_sqrtpi) * exp(-x * x); });

}  // namespace

Tensor lgamma(const Tensor& x) { return kLgamma(x); }
Tensor digamma(const Tensor& x) { return kDigamma(x); }
Tensor erfc(const Tensor& x) { return kErfc(x); }

}  // namespace mezzo

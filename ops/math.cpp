#include "mezzo/ops/math.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "mezzo/ops/elementwise.h"

namespace mezzo {
namespace {

using std::numbers::inv_sqrtpi, std::numbers::ln10, std::numbers::ln2;

/// Winitzki's closed form, good to three digits, then Halley's steps, each of which triples them.
Expr inverse_erf(const Expr& x) {
  constexpr double kFit = 0.147;
  const Expr tail = log((1 - x) * (1 + x)), offset = 2 / (std::numbers::pi * kFit) + tail / 2;
  Expr y = sign(x) * sqrt(maximum(sqrt(offset * offset - tail / kFit) - offset, 0));
  const Expr rest = 1 - abs(x);
  for (int step = 0; step < 2; ++step) {
    // Near 1, erf has no digits left to tell its arguments apart, but the normal tail has.
    const Expr far = sign(x) * (rest - 2 * normal_cdf(-std::numbers::sqrt2 * abs(y)));
    const Expr excess = where(rest < 1e-7, far, erf(y) - x);
    y = y - excess / (2 * inv_sqrtpi * exp(-y * y) + y * excess);
  }
  return where(abs(x) == 1, x / 0, y);
}

/// log(x + sqrt(x x + 1)), in a form that neither cancels near 0 nor overflows.
Expr inverse_sinh(const Expr& x) {
  const Expr a = abs(x);
  return sign(x) * where(a > 1e9, log(a) + ln2, log1p(a + a * a / (1 + sqrt(1 + a * a))));
}

const Elementwise kAbs(
    "abs", Domain::kAny, [](Expr x) { return abs(x); }, [](Expr g, Expr x) { return g * sign(x); });
const Elementwise kNeg(
    "neg", Domain::kNumbers, [](Expr x) { return -x; }, [](Expr g) { return -g; });
const Elementwise kSign(
    "sign", Domain::kAny, [](Expr x) { return sign(x); }, [](Expr) { return Expr(0); });
const Elementwise kSquare(
    "square", Domain::kAny, [](Expr x) { return x * x; }, [](Expr g, Expr x) { return 2 * g * x; },
    amp::Rule::kFloat32);
const Elementwise kReciprocal(
    "reciprocal", Domain::kReals, [](Expr x) { return 1 / x; },
    [](Expr g, Expr, Expr y) { return -g * y * y; }, amp::Rule::kFloat32);
const Elementwise kSqrt(
    "sqrt", Domain::kReals, [](Expr x) { return sqrt(x); },
    [](Expr g, Expr, Expr y) { return g / (2 * y); });
const Elementwise kRsqrt(
    "rsqrt", Domain::kReals, [](Expr x) { return 1 / sqrt(x); },
    [](Expr g, Expr, Expr y) { return -0.5 * g * y * y * y; }, amp::Rule::kFloat32);
const Elementwise kExp(
    "exp", Domain::kReals, [](Expr x) { return exp(x); },
    [](Expr g, Expr, Expr y) { return g * y; }, amp::Rule::kFloat32);
const Elementwise kExpm1(
    "expm1", Domain::kReals, [](Expr x) { return expm1(x); },
    [](Expr g, Expr, Expr y) { return g * (y + 1); }, amp::Rule::kFloat32);
const Elementwise kLog(
    "log", Domain::kReals, [](Expr x) { return log(x); }, [](Expr g, Expr x) { return g / x; },
    amp::Rule::kFloat32);
const Elementwise kLog1p(
    "log1p", Domain::kReals, [](Expr x) { return log1p(x); },
    [](Expr g, Expr x) { return g / (1 + x); }, amp::Rule::kFloat32);
const Elementwise kLog2(
    "log2", Domain::kReals, [](Expr x) { return log2(x); },
    [](Expr g, Expr x) { return g / (x * ln2); }, amp::Rule::kFloat32);
const Elementwise kLog10(
    "log10", Domain::kReals, [](Expr x) { return log10(x); },
    [](Expr g, Expr x) { return g / (x * ln10); }, amp::Rule::kFloat32);
const Elementwise kSin(
    "sin", Domain::kReals, [](Expr x) { return sin(x); },
    [](Expr g, Expr x) { return g * cos(x); });
const Elementwise kCos(
    "cos", Domain::kReals, [](Expr x) { return cos(x); },
    [](Expr g, Expr x) { return -g * sin(x); });
const Elementwise kTan(
    "tan", Domain::kReals, [](Expr x) { return tan(x); },
    [](Expr g, Expr, Expr y) { return g * (1 + y * y); }, amp::Rule::kFloat32);
const Elementwise kAsin(
    "asin", Domain::kReals, [](Expr x) { return asin(x); },
    [](Expr g, Expr x) { return g / sqrt(1 - x * x); }, amp::Rule::kFloat32);
const Elementwise kAcos(
    "acos", Domain::kReals, [](Expr x) { return acos(x); },
    [](Expr g, Expr x) { return -g / sqrt(1 - x * x); }, amp::Rule::kFloat32);
const Elementwise kAtan(
    "atan", Domain::kReals, [](Expr x) { return atan(x); },
    [](Expr g, Expr x) { return g / (1 + x * x); });
const Elementwise kSinh(
    "sinh", Domain::kReals, [](Expr x) { return sinh(x); },
    [](Expr g, Expr x) { return g * cosh(x); }, amp::Rule::kFloat32);
const Elementwise kCosh(
    "cosh", Domain::kReals, [](Expr x) { return cosh(x); },
    [](Expr g, Expr x) { return g * sinh(x); }, amp::Rule::kFloat32);
const Elementwise kTanh(
    "tanh", Domain::kReals, [](Expr x) { return tanh(x); },
    [](Expr g, Expr, Expr y) { return g * (1 - y * y); });
const Elementwise kSigmoid(
    "sigmoid", Domain::kReals, [](Expr x) { return sigmoid(x); },
    [](Expr g, Expr, Expr y) { return g * y * (1 - y); });
const Elementwise kErf(
    "erf", Domain::kReals, [](Expr x) { return erf(x); },
    [](Expr g, Expr x) { return g * (2 * inv_sqrtpi) * exp(-x * x); });
const Elementwise kErfinv(
    "erfinv", Domain::kPreciseReals, inverse_erf,
    [](Expr g, Expr, Expr y) { return g * exp(y * y) / (2 * inv_sqrtpi); }, amp::Rule::kFloat32);
const Elementwise kLogit(
    "logit", Domain::kReals,
    [](Expr x, Expr low, Expr high) {
      const Expr p = where(x < low, low, where(x > high, high, x));
      return log(p / (1 - p));
    },
    [](Expr g, Expr x, Expr low, Expr high) {
      const Expr slope =
          where(x < 0 || x > 1, std::numeric_limits<double>::quiet_NaN(), g / (x * (1 - x)));
      return where(x < low || x > high, 0, slope);
    });
const Elementwise kExp2(
    "exp2", Domain::kReals, [](Expr x) { return pow(2, x); },
    [](Expr g, Expr, Expr y) { return g * y * ln2; }, amp::Rule::kFloat32);
const Elementwise kAsinh("asinh", Domain::kReals, inverse_sinh,
                         [](Expr g, Expr x) { return g / sqrt(x * x + 1); });
const Elementwise kAcosh(
    "acosh", Domain::kReals,
    [](Expr x) { return where(x > 1e9, log(x) + ln2, log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1))); },
    [](Expr g, Expr x) { return g / sqrt((x - 1) * (x + 1)); });
const Elementwise kAtanh(
    "atanh", Domain::kReals, [](Expr x) { return (log1p(x) - log1p(-x)) / 2; },
    [](Expr g, Expr x) { return g / (1 - x * x); });
const Elementwise kFrac(
    "frac", Domain::kNumbers, [](Expr x) { return x - trunc(x); }, [](Expr g) { return g; });
const Elementwise kNanToNum(
    "nan_to_num", Domain::kLikeFirst,
    [](Expr x, Expr nan, Expr positive, Expr negative) {
      return where(isfinite(x), x, where(x > 0, positive, where(x < 0, negative, nan)));
    },
    [](Expr g, Expr x) { return where(isfinite(x), g, 0); });
const Elementwise kFloor(
    "floor", Domain::kNumbers, [](Expr x) { return floor(x); }, [](Expr) { return Expr(0); });
const Elementwise kCeil(
    "ceil", Domain::kNumbers, [](Expr x) { return ceil(x); }, [](Expr) { return Expr(0); });
const Elementwise kRound(
    "round", Domain::kNumbers, [](Expr x) { return round(x); }, [](Expr) { return Expr(0); });
const Elementwise kRoundDecimals(
    "round_decimals", Domain::kLikeFirst,
    [](Expr x, Expr scale) { return round(x * scale) / scale; }, [](Expr) { return Expr(0); });
const Elementwise kTrunc(
    "trunc", Domain::kNumbers, [](Expr x) { return trunc(x); }, [](Expr) { return Expr(0); });

Operands replacements(const Tensor& x, double nan, std::optional<double> positive,
                      std::optional<double> negative) {
  if (!is_floating(x.dtype())) return {x, 0, 0, 0};
  const double largest = largest_finite(x.dtype());
  return {x, nan, positive.value_or(largest), negative.value_or(-largest)};
}

}  // namespace

Tensor abs(const Tensor& x) { return kAbs(x); }
Tensor neg(const Tensor& x) { return kNeg(x); }
Tensor sign(const Tensor& x) { return kSign(x); }
Tensor square(const Tensor& x) { return kSquare(x.dtype() == kBool ? x.to(kInt64) : x); }
Tensor reciprocal(const Tensor& x) { return kReciprocal(x); }
Tensor sqrt(const Tensor& x) { return kSqrt(x); }
Tensor rsqrt(const Tensor& x) { return kRsqrt(x); }
Tensor exp(const Tensor& x) { return kExp(x); }
Tensor expm1(const Tensor& x) { return kExpm1(x); }
Tensor log(const Tensor& x) { return kLog(x); }
Tensor log1p(const Tensor& x) { return kLog1p(x); }
Tensor log2(const Tensor& x) { return kLog2(x); }
Tensor log10(const Tensor& x) { return kLog10(x); }
Tensor sin(const Tensor& x) { return kSin(x); }
Tensor cos(const Tensor& x) { return kCos(x); }
Tensor tan(const Tensor& x) { return kTan(x); }
Tensor asin(const Tensor& x) { return kAsin(x); }
Tensor acos(const Tensor& x) { return kAcos(x); }
Tensor atan(const Tensor& x) { return kAtan(x); }
Tensor sinh(const Tensor& x) { return kSinh(x); }
Tensor cosh(const Tensor& x) { return kCosh(x); }
Tensor tanh(const Tensor& x) { return kTanh(x); }
Tensor sigmoid(const Tensor& x) { return kSigmoid(x); }
Tensor erf(const Tensor& x) { return kErf(x); }
Tensor erfinv(const Tensor& x) { return kErfinv(x); }
Tensor logit(const Tensor& x, std::optional<double> eps) {
  const double low = eps && *eps >= 0 ? *eps : -std::numeric_limits<double>::infinity();
  return kLogit(x, low, 1 - low);
}
Tensor exp2(const Tensor& x) { return kExp2(x); }
Tensor asinh(const Tensor& x) { return kAsinh(x); }
Tensor acosh(const Tensor& x) { return kAcosh(x); }
Tensor atanh(const Tensor& x) { return kAtanh(x); }
Tensor frac(const Tensor& x) { return kFrac(x); }
Tensor floor(const Tensor& x) { return kFloor(x); }
Tensor ceil(const Tensor& x) { return kCeil(x); }
Tensor round(const Tensor& x) { return kRound(x); }
Tensor round(const Tensor& x, int decimals) {
  kRoundDecimals.check_floating(x);
  return kRoundDecimals(x, std::pow(10.0, decimals));
}
Tensor trunc(const Tensor& x) { return kTrunc(x); }

Tensor nan_to_num(const Tensor& x, double nan, std::optional<double> positive,
                  std::optional<double> negative) {
  return kNanToNum(replacements(x, nan, positive, negative));
}

const Tensor& nan_to_num_(const Tensor& x, double nan, std::optional<double> positive,
                          std::optional<double> negative) {
  kNanToNum.in_place(replacements(x, nan, positive, negative));
  return x;
}

}  // namespace mezzo

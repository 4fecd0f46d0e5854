#include "mezzo/ops/arithmetic.h"

#include "mezzo/ops/elementwise.h"

namespace mezzo {
namespace {

/// Whether the quotient, rounded towards zero, is one above its floor.
Expr rounds_up(const Expr& a, const Expr& b) { return fmod(a, b) != 0 && (a < 0) != (b < 0); }
Expr floored_quotient(const Expr& a, const Expr& b) {
  return where(b == 0, a / b, round((a - fmod(a, b)) / b) - rounds_up(a, b));
}

/// A tie shares the gradient equally. Beside a NaN neither side loses, so an overflow still shows.
std::array<Expr, 2> share(const Expr& g, const Expr& tie, const Expr& first_loses,
                          const Expr& second_loses) {
  const Expr part = where(tie, g / 2, g);
  return {where(first_loses, 0, part), where(second_loses, 0, part)};
}

const Elementwise kAdd(
    "add", Domain::kAny, [](Expr a, Expr b) { return a + b; },
    [](Expr g) { return std::array{g, g}; });
const Elementwise kSub(
    "sub", Domain::kNumbers, [](Expr a, Expr b) { return a - b; },
    [](Expr g) { return std::array{g, -g}; });
const Elementwise kAddScaled(
    "add_scaled", Domain::kNumbers, [](Expr a, Expr b, Expr alpha) { return a + alpha * b; },
    [](Expr g, Expr, Expr, Expr alpha) { return std::array{g, g * alpha}; });
const Elementwise kMul(
    "mul", Domain::kAny, [](Expr a, Expr b) { return a * b; },
    [](Expr g, Expr a, Expr b) { return std::array{g * b, g * a}; });
const Elementwise kDiv(
    "div", Domain::kReals, [](Expr a, Expr b) { return a / b; },
    [](Expr g, Expr a, Expr b) { return std::array{g / b, -g * (a / b / b)}; });
const Elementwise kFloorDivide("floor_divide", Domain::kDivision, floored_quotient,
                               [](Expr) { return std::array<Expr, 2>{0, 0}; });
const Elementwise kRemainder(
    "remainder", Domain::kDivision,
    [](Expr a, Expr b) { return fmod(a, b) + where(rounds_up(a, b), b, 0); },
    [](Expr g, Expr a, Expr b) { return std::array{g, -g * floored_quotient(a, b)}; });
const Elementwise kPow(
    "pow", Domain::kNumbers, [](Expr base, Expr exponent) { return pow(base, exponent); },
    [](Expr g, Expr base, Expr exponent, Expr y) {
      return std::array{where(exponent == 0, 0, g * exponent * pow(base, exponent - 1)),
                        where(base == 0 && exponent >= 0, 0, g * y * log(base))};
    },
    amp::Rule::kFloat32);
const Elementwise kMinimum(
    "minimum", Domain::kAny, [](Expr a, Expr b) { return minimum(a, b); },
    [](Expr g, Expr a, Expr b) { return share(g, a == b, b < a, a < b); });
const Elementwise kMaximum(
    "maximum", Domain::kAny, [](Expr a, Expr b) { return maximum(a, b); },
    [](Expr g, Expr a, Expr b) { return share(g, a == b, a < b, b < a); });
const Elementwise kTruncDivide(
    "trunc_divide", Domain::kDivision, [](Expr a, Expr b) { return trunc(a / b); },
    [](Expr) { return std::array<Expr, 2>{0, 0}; });
const Elementwise kFmod(
    "fmod", Domain::kDivision, [](Expr a, Expr b) { return fmod(a, b); },
    [](Expr g, Expr a, Expr b) { return std::array{g, -g * trunc(a / b)}; });
const Elementwise kAtan2(
    "atan2", Domain::kReals, [](Expr y, Expr x) { return atan2(y, x); },
    [](Expr g, Expr y, Expr x) {
      const Expr share = where(x == 0 && y == 0, 0, g / (x * x + y * y));
      return std::array{share * x, -share * y};
    });
const Elementwise kLogaddexp(
    "logaddexp", Domain::kReals,
    [](Expr a, Expr b) { return maximum(a, b) + log1p(where(a == b, 1, exp(-abs(a - b)))); },
    [](Expr g, Expr a, Expr b) { return std::array{g * sigmoid(a - b), g * sigmoid(b - a)}; });
const Elementwise kXlogy(
    "xlogy", Domain::kReals,
    [](Expr x, Expr y) { return where(x == 0 && !isnan(y), 0, x * log(y)); },
    [](Expr g, Expr x, Expr y) {
      return std::array{where(x == 0 && y <= 0, 0, g * log(y)), g * x / y};
    });

// At a bound, the input has the whole gradient.
const Elementwise kClampMin(
    "clamp_min", Domain::kNumbers, [](Expr x, Expr low) { return maximum(x, low); },
    [](Expr g, Expr x, Expr low) {
      return std::array{where(x >= low, g, 0), where(x < low, g, 0)};
    });
const Elementwise kClampMax(
    "clamp_max", Domain::kNumbers, [](Expr x, Expr high) { return minimum(x, high); },
    [](Expr g, Expr x, Expr high) {
      return std::array{where(x <= high, g, 0), where(x > high, g, 0)};
    });
const Elementwise kClamp(
    "clamp", Domain::kNumbers,
    [](Expr x, Expr low, Expr high) { return minimum(maximum(x, low), high); },
    [](Expr g, Expr x, Expr low, Expr high) {
      return std::array{where(x >= low && x <= high, g, 0), where(x < low && low < high, g, 0),
                        where(x > high || high < low, g, 0)};
    });
// Measured from the nearer end, so that both ends are exact.
const Elementwise kLerp(
    "lerp", Domain::kReals,
    [](Expr a, Expr b, Expr w) { return where(w < 0.5, a + w * (b - a), b - (1 - w) * (b - a)); },
    [](Expr g, Expr a, Expr b, Expr w) { return std::array{g * (1 - w), g * w, g * (b - a)}; });
const Elementwise kAddcmul(
    "addcmul", Domain::kNumbers, [](Expr x, Expr a, Expr b, Expr k) { return x + k * a * b; },
    [](Expr g, Expr, Expr a, Expr b, Expr k) { return std::array{g, g * k * b, g * k * a}; });
const Elementwise kAddcdiv(
    "addcdiv", Domain::kReals, [](Expr x, Expr a, Expr b, Expr k) { return x + k * (a / b); },
    [](Expr g, Expr, Expr a, Expr b, Expr k) {
      return std::array{g, g * k / b, -g * k * (a / b / b)};
    });

std::pair<const Elementwise&, Operands> clamping(const Tensor& x, const std::optional<Operand>& low,
                                                 const std::optional<Operand>& high) {
  MEZZO_CHECK(low || high, "clamp: at least one of min and max must be given");
  if (low && high) return {kClamp, {x, *low, *high}};
  return {low ? kClampMin : kClampMax, {x, low ? *low : *high}};
}

bool is_one(Scalar x) { return x.to<double>() == 1; }
Scalar negated(Scalar x) {
  return is_floating(x.dtype()) ? Scalar(-x.to<double>()) : Scalar(-x.to<int64_t>());
}

}  // namespace

Tensor add(const Operand& a, const Operand& b, Scalar alpha) {
  return is_one(alpha) ? kAdd(a, b) : kAddScaled(a, b, alpha);
}
Tensor sub(const Operand& a, const Operand& b, Scalar alpha) {
  return is_one(alpha) ? kSub(a, b) : kAddScaled(a, b, negated(alpha));
}
Tensor mul(const Operand& a, const Operand& b) { return kMul(a, b); }
Tensor div(const Operand& a, const Operand& b) { return kDiv(a, b); }
Tensor floor_divide(const Operand& a, const Operand& b) { return kFloorDivide(a, b); }
Tensor remainder(const Operand& a, const Operand& b) { return kRemainder(a, b); }
Tensor trunc_divide(const Operand& a, const Operand& b) { return kTruncDivide(a, b); }
Tensor fmod(const Operand& a, const Operand& b) { return kFmod(a, b); }
Tensor atan2(const Operand& y, const Operand& x) { return kAtan2(y, x); }
Tensor logaddexp(const Operand& a, const Operand& b) { return kLogaddexp(a, b); }
Tensor xlogy(const Operand& x, const Operand& y) { return kXlogy(x, y); }
Tensor minimum(const Operand& a, const Operand& b) { return kMinimum(a, b); }
Tensor maximum(const Operand& a, const Operand& b) { return kMaximum(a, b); }

Tensor pow(const Operand& base, const Operand& exponent) {
  // Much the commonest power, and far cheaper as a product.
  const bool squares =
      base.is_tensor() && !exponent.is_tensor() && exponent.scalar.to<double>() == 2;
  return squares && is_floating(base.tensor.dtype()) ? square(base.tensor) : kPow(base, exponent);
}

Tensor clamp(const Tensor& x, const std::optional<Operand>& low,
             const std::optional<Operand>& high) {
  auto [op, operands] = clamping(x, low, high);
  return op(std::move(operands));
}
Tensor lerp(const Tensor& start, const Tensor& end, const Operand& weight) {
  return kLerp(start, end, weight);
}
Tensor addcmul(const Tensor& x, const Tensor& a, const Tensor& b, Scalar value) {
  return kAddcmul(x, a, b, value);
}
Tensor addcdiv(const Tensor& x, const Tensor& a, const Tensor& b, Scalar value) {
  return kAddcdiv(x, a, b, value);
}

const Tensor& clamp_(const Tensor& x, const std::optional<Operand>& low,
                     const std::optional<Operand>& high) {
  auto [op, operands] = clamping(x, low, high);
  op.in_place(std::move(operands));
  return x;
}
const Tensor& add_(const Tensor& x, const Operand& other, Scalar alpha) {
  return is_one(alpha) ? kAdd.in_place(x, other) : kAddScaled.in_place(x, other, alpha);
}
const Tensor& sub_(const Tensor& x, const Operand& other, Scalar alpha) {
  return is_one(alpha) ? kSub.in_place(x, other) : kAddScaled.in_place(x, other, negated(alpha));
}
const Tensor& mul_(const Tensor& x, const Operand& other) { return kMul.in_place(x, other); }
const Tensor& div_(const Tensor& x, const Operand& other) { return kDiv.in_place(x, other); }

}  // namespace mezzo

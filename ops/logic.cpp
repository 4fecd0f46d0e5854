#include "mezzo/ops/logic.h"

#include "mezzo/core/nominal_layout.h"
#include "mezzo/ops/elementwise.h"
#include "mezzo/ops/memory_format.h"

namespace mezzo {
namespace {

const Elementwise kEq("eq", Domain::kPredicate, [](Expr a, Expr b) { return a == b; });
const Elementwise kNe("ne", Domain::kPredicate, [](Expr a, Expr b) { return a != b; });
const Elementwise kLt("lt", Domain::kPredicate, [](Expr a, Expr b) { return a < b; });
const Elementwise kLe("le", Domain::kPredicate, [](Expr a, Expr b) { return a <= b; });
const Elementwise kGt("gt", Domain::kPredicate, [](Expr a, Expr b) { return a > b; });
const Elementwise kGe("ge", Domain::kPredicate, [](Expr a, Expr b) { return a >= b; });
const Elementwise kLogicalAnd("logical_and", Domain::kPredicate,
                              [](Expr a, Expr b) { return a && b; });
const Elementwise kLogicalOr("logical_or", Domain::kPredicate,
                             [](Expr a, Expr b) { return a || b; });
const Elementwise kLogicalXor("logical_xor", Domain::kPredicate,
                              [](Expr a, Expr b) { return (a != 0) != (b != 0); });
const Elementwise kBitwiseAnd("bitwise_and", Domain::kIntegers,
                              [](Expr a, Expr b) { return a & b; });
const Elementwise kBitwiseOr("bitwise_or", Domain::kIntegers, [](Expr a, Expr b) { return a | b; });
const Elementwise kBitwiseXor("bitwise_xor", Domain::kIntegers,
                              [](Expr a, Expr b) { return a ^ b; });
const Elementwise kLeftShift("bitwise_left_shift", Domain::kIntegers,
                             [](Expr a, Expr bits) { return a * pow(2, bits); });
// Any 64-bit value is gone after 63 places, but 2^63 itself does not fit.
const Elementwise kRightShift("bitwise_right_shift", Domain::kIntegers, [](Expr a, Expr bits) {
  const Expr unit = pow(2, minimum(bits, 62));
  return where(bits > 62 || bits < 0, -(a < 0), a / unit - (fmod(a, unit) < 0));
});
const Elementwise kBitwiseNot("bitwise_not", Domain::kIntegers, [](Expr x) { return -x - 1; });
const Elementwise kLogicalNot("logical_not", Domain::kPredicate, [](Expr x) { return !x; });
const Elementwise kIsnan("isnan", Domain::kPredicate, [](Expr x) { return isnan(x); });
const Elementwise kIsinf("isinf", Domain::kPredicate,
                         [](Expr x) { return !isfinite(x) && !isnan(x); });
const Elementwise kIsfinite("isfinite", Domain::kPredicate, [](Expr x) { return isfinite(x); });
const Elementwise kIsclose("isclose", Domain::kPredicate,
                           [](Expr a, Expr b, Expr rtol, Expr atol, Expr equal_nan) {
                             return a == b || (equal_nan && isnan(a) && isnan(b)) ||
                                    (isfinite(a - b) && abs(a - b) <= atol + rtol * abs(b));
                           });

const Elementwise kWhere(
    "where", Domain::kAny, [](Expr a, Expr b, Expr condition) { return where(condition, a, b); },
    [](Expr g, Expr, Expr, Expr condition) {
      return std::array{where(condition, g, 0), where(condition, 0, g)};
    });
const Elementwise kMaskedFill(
    "masked_fill", Domain::kLikeFirst,
    [](Expr x, Expr value, Expr mask) { return where(mask, value, x); },
    [](Expr g, Expr, Expr, Expr mask) { return std::array{where(mask, 0, g), where(mask, g, 0)}; });

const Tensor& checked_mask(const Op& op, const Tensor& mask) {
  MEZZO_CHECK(mask.dtype() == kBool, op.name, ": the mask must be bool, but is ", mask.dtype());
  return mask;
}

}  // namespace

Tensor eq(const Operand& a, const Operand& b) { return kEq(a, b); }
Tensor ne(const Operand& a, const Operand& b) { return kNe(a, b); }
Tensor lt(const Operand& a, const Operand& b) { return kLt(a, b); }
Tensor le(const Operand& a, const Operand& b) { return kLe(a, b); }
Tensor gt(const Operand& a, const Operand& b) { return kGt(a, b); }
Tensor ge(const Operand& a, const Operand& b) { return kGe(a, b); }
Tensor logical_and(const Operand& a, const Operand& b) { return kLogicalAnd(a, b); }
Tensor logical_or(const Operand& a, const Operand& b) { return kLogicalOr(a, b); }
Tensor logical_xor(const Operand& a, const Operand& b) { return kLogicalXor(a, b); }
Tensor bitwise_and(const Operand& a, const Operand& b) { return kBitwiseAnd(a, b); }
Tensor bitwise_or(const Operand& a, const Operand& b) { return kBitwiseOr(a, b); }
Tensor bitwise_xor(const Operand& a, const Operand& b) { return kBitwiseXor(a, b); }
Tensor bitwise_left_shift(const Operand& a, const Operand& bits) { return kLeftShift(a, bits); }
Tensor bitwise_right_shift(const Operand& a, const Operand& bits) { return kRightShift(a, bits); }
Tensor bitwise_not(const Tensor& x) { return x.dtype() == kBool ? logical_not(x) : kBitwiseNot(x); }
Tensor logical_not(const Tensor& x) { return kLogicalNot(x); }
Tensor isnan(const Tensor& x) { return kIsnan(x); }
Tensor isinf(const Tensor& x) { return kIsinf(x); }
Tensor isfinite(const Tensor& x) { return kIsfinite(x); }

Tensor isclose(const Tensor& a, const Tensor& b, double rtol, double atol, bool equal_nan) {
  kIsclose.dtype_for({a, b});
  MEZZO_CHECK(rtol >= 0 && atol >= 0, "isclose: tolerances must not be negative, but are ", rtol,
              " and ", atol);
  // Integers would otherwise be compared in float32.
  return kIsclose(is_floating(a.dtype()) ? a : a.to(kFloat64), b, rtol, atol, equal_nan);
}

Tensor where(const Tensor& condition, const Operand& if_true, const Operand& if_false) {
  const Tensor result = kWhere(if_true, if_false, checked_mask(kWhere, condition));
  // In PyTorch the condition is the first operand, and so decides the order in memory.
  const bool leads =
      condition.shape() == result.shape() && nominal_layout(condition).is_contiguous();
  return leads ? nominally_contiguous(result) : result;
}

Tensor masked_fill(const Tensor& x, const Tensor& mask, const Operand& value) {
  return nominally_contiguous(kMaskedFill(x, value, checked_mask(kMaskedFill, mask)));
}

const Tensor& masked_fill_(const Tensor& x, const Tensor& mask, const Operand& value) {
  return kMaskedFill.in_place(x, value, checked_mask(kMaskedFill, mask));
}

}  // namespace mezzo

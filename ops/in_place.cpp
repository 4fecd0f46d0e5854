#include "mezzo/ops/in_place.h"

#include "mezzo/ops/arithmetic.h"
#include "mezzo/ops/convert.h"
#include "mezzo/ops/elementwise.h"
#include "mezzo/ops/logic.h"
#include "mezzo/ops/products.h"
#include "mezzo/ops/rearrange.h"
#include "mezzo/ops/scan.h"
#include "mezzo/ops/view.h"

namespace mezzo {
namespace {

template <class... Inputs>
const Tensor& apply_in_place(std::string_view name, const Tensor& x, const Inputs&... inputs) {
  return static_cast<const Elementwise&>(*Op::all().at(name)).in_place(x, inputs...);
}

/// For an op that can only make a new tensor.
const Tensor& copy_back(const char* op, const Tensor& x,
                        const std::function<Tensor(const Tensor&)>& calculate) {
  // The gradient may need the values that are about to be overwritten.
  const Tensor result = calculate(needs_tape({x}) ? clone(x) : x);
  MEZZO_CHECK(result.shape() == x.shape() && category(result.dtype()) <= category(x.dtype()), op,
              ": a result of ", describe(result), " cannot be written to ", describe(x));
  return copy_(x, result);
}

}  // namespace

#define MEZZO_DEFINE_UNARY(name) \
  const Tensor& name##_(const Tensor& x) { return apply_in_place(#name, x); }
#define MEZZO_DEFINE_BINARY(name)                                \
  const Tensor& name##_(const Tensor& x, const Operand& other) { \
    return apply_in_place(#name, x, other);                      \
  }
MEZZO_UNARY_OPS(MEZZO_DEFINE_UNARY)
MEZZO_DEFINE_UNARY(square)
MEZZO_BINARY_OPS(MEZZO_DEFINE_BINARY)
#undef MEZZO_DEFINE_BINARY
#undef MEZZO_DEFINE_UNARY

const Tensor& pow_(const Tensor& x, const Operand& exponent) {
  return apply_in_place("pow", x, exponent);
}
const Tensor& clamp_min_(const Tensor& x, const Operand& low) { return clamp_(x, low); }
const Tensor& clamp_max_(const Tensor& x, const Operand& high) { return clamp_(x, {}, high); }
const Tensor& lerp_(const Tensor& x, const Tensor& end, const Operand& weight) {
  return apply_in_place("lerp", x, end, weight);
}
const Tensor& addcmul_(const Tensor& x, const Tensor& a, const Tensor& b, Scalar value) {
  return apply_in_place("addcmul", x, a, b, value);
}
const Tensor& addcdiv_(const Tensor& x, const Tensor& a, const Tensor& b, Scalar value) {
  return apply_in_place("addcdiv", x, a, b, value);
}

const Tensor& bitwise_not_(const Tensor& x) { return copy_(x, bitwise_not(x)); }
const Tensor& addmm_(const Tensor& x, const Tensor& a, const Tensor& b, Scalar beta, Scalar alpha) {
  return copy_back("addmm_", x, [&](const Tensor& old) { return addmm(old, a, b, beta, alpha); });
}
const Tensor& baddbmm_(const Tensor& x, const Tensor& a, const Tensor& b, Scalar beta,
                       Scalar alpha) {
  return copy_back("baddbmm_", x,
                   [&](const Tensor& old) { return baddbmm(old, a, b, beta, alpha); });
}
const Tensor& cumsum_(const Tensor& x, int64_t dim) {
  return copy_back("cumsum_", x, [&](const Tensor& old) { return cumsum(old, dim); });
}
const Tensor& cumprod_(const Tensor& x, int64_t dim) {
  return copy_back("cumprod_", x, [&](const Tensor& old) { return cumprod(old, dim); });
}
const Tensor& tril_(const Tensor& x, int64_t offset) { return copy_(x, tril(x, offset)); }
const Tensor& triu_(const Tensor& x, int64_t offset) { return copy_(x, triu(x, offset)); }

const Tensor& zero_(const Tensor& x) { return fill_(x, 0); }
const Tensor& fill_(const Tensor& x, const Tensor& value) {
  MEZZO_CHECK(value.numel() == 1, "fill_: expected one value, but got shape ", value.shape());
  return copy_(x, value.view({}));
}
const Tensor& fill_diagonal_(const Tensor& x, Scalar value) {
  MEZZO_CHECK(x.dim() == 2, "fill_diagonal_: expected a matrix, but got shape ", x.shape());
  fill_(diagonal(x), value);
  return x;
}

const Tensor& squeeze_(const Tensor& x, const std::optional<Shape>& dims) {
  return become_view(x, [&](const Tensor& old) { return squeeze(old, dims); });
}
const Tensor& unsqueeze_(const Tensor& x, int64_t dim) {
  return become_view(x, [&](const Tensor& old) { return unsqueeze(old, dim); });
}
const Tensor& transpose_(const Tensor& x, int64_t dim0, int64_t dim1) {
  return become_view(x, [&](const Tensor& old) { return transpose(old, dim0, dim1); });
}

}  // namespace mezzo

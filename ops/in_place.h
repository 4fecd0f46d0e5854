#pragma once

#include "mezzo/core/formula.h"

/// The in-place forms that are not declared beside their ops. Each writes to `x`, and returns it.
namespace mezzo {

#define MEZZO_DECLARE_UNARY(name) const Tensor& name##_(const Tensor& x);
#define MEZZO_DECLARE_BINARY(name) const Tensor& name##_(const Tensor& x, const Operand& other);
MEZZO_UNARY_OPS(MEZZO_DECLARE_UNARY)
MEZZO_BINARY_OPS(MEZZO_DECLARE_BINARY)
#undef MEZZO_DECLARE_BINARY
#undef MEZZO_DECLARE_UNARY

const Tensor& square_(const Tensor& x);
const Tensor& bitwise_not_(const Tensor& x);
const Tensor& pow_(const Tensor& x, const Operand& exponent);
const Tensor& clamp_min_(const Tensor& x, const Operand& low);
const Tensor& clamp_max_(const Tensor& x, const Operand& high);
const Tensor& lerp_(const Tensor& x, const Tensor& end, const Operand& weight);
const Tensor& addcmul_(const Tensor& x, const Tensor& a, const Tensor& b, Scalar value = 1);
const Tensor& addcdiv_(const Tensor& x, const Tensor& a, const Tensor& b, Scalar value = 1);

const Tensor& addmm_(const Tensor& x, const Tensor& a, const Tensor& b, Scalar beta = 1,
                     Scalar alpha = 1);
const Tensor& baddbmm_(const Tensor& x, const Tensor& a, const Tensor& b, Scalar beta = 1,
                       Scalar alpha = 1);
const Tensor& cumsum_(const Tensor& x, int64_t dim);
const Tensor& cumprod_(const Tensor& x, int64_t dim);
const Tensor& tril_(const Tensor& x, int64_t offset = 0);
const Tensor& triu_(const Tensor& x, int64_t offset = 0);

const Tensor& zero_(const Tensor& x);
/// `value` has one element.
const Tensor& fill_(const Tensor& x, const Tensor& value);
const Tensor& fill_diagonal_(const Tensor& x, Scalar value);

// These change the shape that every handle of `x` sees.
const Tensor& squeeze_(const Tensor& x, const std::optional<Shape>& dims = {});
const Tensor& unsqueeze_(const Tensor& x, int64_t dim);
const Tensor& transpose_(const Tensor& x, int64_t dim0, int64_t dim1);

inline const Tensor& operator%=(const Tensor& x, const Operand& y) { return remainder_(x, y); }
inline const Tensor& operator&=(const Tensor& x, const Operand& y) { return bitwise_and_(x, y); }
inline const Tensor& operator|=(const Tensor& x, const Operand& y) { return bitwise_or_(x, y); }
inline const Tensor& operator^=(const Tensor& x, const Operand& y) { return bitwise_xor_(x, y); }

}  // namespace mezzo

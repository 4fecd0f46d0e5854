#pragma once

#include "mezzo/core/formula.h"
#include "mezzo/ops/math.h"

namespace mezzo {

// An Operand is a tensor or a number. At least one of the two must be a tensor.
Tensor add(const Operand& a, const Operand& b, Scalar alpha = 1);
Tensor sub(const Operand& a, const Operand& b, Scalar alpha = 1);
Tensor mul(const Operand& a, const Operand& b);
Tensor div(const Operand& a, const Operand& b);
/// These four raise for an integer that is divided by zero: on a GPU, at the next wait.
Tensor floor_divide(const Operand& a, const Operand& b);
/// Has the sign of `b`, as Python's % does.
Tensor remainder(const Operand& a, const Operand& b);
Tensor trunc_divide(const Operand& a, const Operand& b);
/// Has the sign of `a`.
Tensor fmod(const Operand& a, const Operand& b);
Tensor atan2(const Operand& y, const Operand& x);
Tensor logaddexp(const Operand& a, const Operand& b);
/// x log(y), which is 0 where x is.
Tensor xlogy(const Operand& x, const Operand& y);
Tensor pow(const Operand& base, const Operand& exponent);
Tensor minimum(const Operand& a, const Operand& b);
Tensor maximum(const Operand& a, const Operand& b);
/// At least one bound must be given.
Tensor clamp(const Tensor& x, const std::optional<Operand>& low,
             const std::optional<Operand>& high = {});
Tensor lerp(const Tensor& start, const Tensor& end, const Operand& weight);
/// x + value a b, and x + value a / b.
Tensor addcmul(const Tensor& x, const Tensor& a, const Tensor& b, Scalar value = 1);
Tensor addcdiv(const Tensor& x, const Tensor& a, const Tensor& b, Scalar value = 1);

const Tensor& clamp_(const Tensor& x, const std::optional<Operand>& low,
                     const std::optional<Operand>& high = {});
const Tensor& add_(const Tensor& x, const Operand& other, Scalar alpha = 1);
const Tensor& sub_(const Tensor& x, const Operand& other, Scalar alpha = 1);
const Tensor& mul_(const Tensor& x, const Operand& other);
const Tensor& div_(const Tensor& x, const Operand& other);

inline Tensor operator+(const Tensor& a, const Operand& b) { return add(a, b); }
inline Tensor operator+(Scalar a, const Tensor& b) { return add(a, b); }
inline const Tensor& operator+=(const Tensor& a, const Operand& b) { return add_(a, b); }
inline Tensor operator-(const Tensor& a, const Operand& b) { return sub(a, b); }
inline Tensor operator-(Scalar a, const Tensor& b) { return sub(a, b); }
inline const Tensor& operator-=(const Tensor& a, const Operand& b) { return sub_(a, b); }
inline Tensor operator*(const Tensor& a, const Operand& b) { return mul(a, b); }
inline Tensor operator*(Scalar a, const Tensor& b) { return mul(a, b); }
inline const Tensor& operator*=(const Tensor& a, const Operand& b) { return mul_(a, b); }
inline Tensor operator/(const Tensor& a, const Operand& b) { return div(a, b); }
inline Tensor operator/(Scalar a, const Tensor& b) { return div(a, b); }
inline const Tensor& operator/=(const Tensor& a, const Operand& b) { return div_(a, b); }
inline Tensor operator-(const Tensor& x) { return neg(x); }

}  // namespace mezzo

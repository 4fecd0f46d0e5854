#pragma once

#include <functional>

#include "mezzo/core/copy.h"
#include "mezzo/ops/creation.h"
#include "mezzo/ops/random.h"

/// Making tensors from literals and from memory, and the forms of ops/creation.h and ops/random.h
/// that take TensorOptions, or a device alone.
namespace mezzo {

inline constexpr DType kByte = kUInt8, kChar = kInt8, kShort = kInt16, kInt = kInt32,
                       kLong = kInt64, kHalf = kFloat16, kFloat = kFloat32, kDouble = kFloat64;
using ScalarType = DType;
using IntArrayRef = Shape;

inline TensorOptions requires_grad(bool required = true) {
  return TensorOptions().requires_grad(required);
}
/// With the dtype and the device of `model`, where `options` has none.
TensorOptions completed_by(const TensorOptions& options, const Tensor& model);

/// A copy in page-locked memory, which uploads without holding up the host; `x` if it is there.
Tensor pin_memory(const Tensor& x);

/// A number, or nested braces of numbers.
class Literal {
 public:
  Literal() : Literal(std::initializer_list<Literal>()) {}
  template <class Number>
    requires std::is_arithmetic_v<Number>
  Literal(Number value) : values_{Scalar(value)} {}
  Literal(std::initializer_list<Literal> parts);

 private:
  friend Tensor tensor(const Literal& literal, const TensorOptions& options);
  Shape shape_;
  std::vector<Scalar> values_;
};

/// By default bool, int64 or float32, as in Python.
Tensor tensor(const Literal& literal, const TensorOptions& options = {});
inline Tensor tensor(const Literal& literal, DType dtype, Device device) {
  return tensor(literal, {dtype, device});
}
Tensor scalar_tensor(Scalar value, const TensorOptions& options = {});

namespace detail {
/// Moves, converts and pins a new tensor, and makes it require a gradient, as `options` says.
Tensor finish_new(const Tensor& made, const TensorOptions& options);
Tensor borrow(void* data, const Layout& layout, std::function<void(void*)> deleter,
              const TensorOptions& options);
Tensor blank_like(const Tensor& model, const TensorOptions& options);
template <class T, class... Types>
inline constexpr bool kIsAmong = (std::is_same_v<T, Types> || ...);
}  // namespace detail

/// By default with the dtype of `T`.
template <class T>
Tensor tensor(const std::vector<T>& values, const TensorOptions& options) {
  return detail::finish_new(tensor(values), options);
}

/// A tensor of memory that the caller owns, on the device of `options`. Nothing is copied, so the
/// memory must last as long as the tensor and its views; then `deleter` is called, if there is one.
/// The dtype is that of `T`, or for an untyped pointer that of `options`.
template <class T>
Tensor from_blob(T* data, const Shape& shape, const Shape& strides,
                 std::function<void(void*)> deleter, const TensorOptions& options = {}) {
  static_assert(!std::is_const_v<T>, "a tensor can be written; copy constant data with `tensor`");
  DType dtype = options.dtype();
  if constexpr (std::is_floating_point_v<T> ||
                detail::kIsAmong<T, bool, uint8_t, int8_t, int16_t, int32_t, int64_t>)
    dtype = options.dtype_or(dtype_of<T>());
  MEZZO_CHECK(can_view_as<T>(dtype), "from_blob: the pointer's type is not that of ", dtype,
              " elements; give the dtype that the memory holds, and convert the result with `to`");
  return detail::borrow(data, {shape, strides}, std::move(deleter), options.dtype(dtype));
}
template <class T>
Tensor from_blob(T* data, const Shape& shape, const Shape& strides,
                 const TensorOptions& options = {}) {
  return from_blob(data, shape, strides, nullptr, options);
}
template <class T, std::invocable<void*> Deleter>
Tensor from_blob(T* data, const Shape& shape, Deleter deleter, const TensorOptions& options = {}) {
  return from_blob(data, shape, contiguous_strides(shape), std::move(deleter), options);
}
template <class T>
Tensor from_blob(T* data, const Shape& shape, const TensorOptions& options = {}) {
  return from_blob(data, shape, contiguous_strides(shape), nullptr, options);
}

Tensor empty(const Shape& shape, const TensorOptions& options);
Tensor full(const Shape& shape, Scalar value, const TensorOptions& options);
Tensor zeros(const Shape& shape, const TensorOptions& options);
Tensor ones(const Shape& shape, const TensorOptions& options);
Tensor arange(Scalar end, const TensorOptions& options = {});
Tensor arange(Scalar start, Scalar end, const TensorOptions& options);
Tensor linspace(double start, double end, int64_t count, const TensorOptions& options);
Tensor eye(int64_t size, const TensorOptions& options = {});
Tensor eye(int64_t rows, int64_t columns, const TensorOptions& options);

Tensor rand(const Shape& shape, const TensorOptions& options);
Tensor randn(const Shape& shape, const TensorOptions& options);
Tensor randint(int64_t high, const Shape& shape, const TensorOptions& options = {});
Tensor randint(int64_t low, int64_t high, const Shape& shape, const TensorOptions& options);
Tensor randperm(int64_t count, const TensorOptions& options);
Tensor normal(double mean, double deviation, const Shape& shape, const TensorOptions& options = {});
Tensor rand_like(const Tensor& model, const TensorOptions& options = {});
Tensor randn_like(const Tensor& model, const TensorOptions& options = {});
Tensor randint_like(const Tensor& model, int64_t low, int64_t high,
                    const TensorOptions& options = {});
Tensor randint_like(const Tensor& model, int64_t high, const TensorOptions& options = {});
/// Ones with the probabilities in `x`, or with `p`.
Tensor bernoulli(const Tensor& x, std::optional<double> p = {});

/// The functions below have another form for a dtype alone.
template <class Options>
concept MoreThanDType = std::same_as<Options, TensorOptions> || std::same_as<Options, Device>;

Tensor arange(Scalar start, Scalar end, Scalar step, const MoreThanDType auto& given) {
  const TensorOptions options = given;
  return detail::finish_new(arange(start, end, step, options.dtype_opt(), options.device()),
                            options);
}
Tensor empty_like(const Tensor& model, const MoreThanDType auto& options) {
  return detail::finish_new(detail::blank_like(model, options), options);
}
Tensor full_like(const Tensor& model, Scalar value, const MoreThanDType auto& options) {
  const Tensor result = detail::blank_like(model, options);
  fill(result, value);
  return detail::finish_new(result, options);
}
Tensor zeros_like(const Tensor& model, const MoreThanDType auto& options) {
  return full_like(model, 0, options);
}
Tensor ones_like(const Tensor& model, const MoreThanDType auto& options) {
  return full_like(model, 1, options);
}

}  // namespace mezzo

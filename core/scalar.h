#pragma once

#include <bit>
#include <concepts>

#include "mezzo/core/dtype.h"

namespace mezzo {

/// A host number that remembers whether it is a boolean, an integer or a float.
class Scalar {
 public:
  Scalar() = default;
  template <std::integral T>
  Scalar(T value)
      : bits_(static_cast<int64_t>(value)), dtype_(std::is_same_v<T, bool> ? kBool : kInt64) {}
  Scalar(double value) : bits_(std::bit_cast<int64_t>(value)), dtype_(kFloat32) {}

  /// The dtype of a tensor made from this number alone.
  DType dtype() const { return is_floating(dtype_) ? default_dtype() : dtype_; }
  int64_t bits() const { return bits_; }

  template <class T>
  T to() const {
    return is_floating(dtype_) ? static_cast<T>(std::bit_cast<double>(bits_))
                               : static_cast<T>(bits_);
  }
  float toFloat() const { return to<float>(); }
  double toDouble() const { return to<double>(); }
  int toInt() const { return to<int>(); }
  int64_t toLong() const { return to<int64_t>(); }
  bool toBool() const { return to<bool>(); }

 private:
  int64_t bits_ = 0;
  DType dtype_ = kInt64;
};

}  // namespace mezzo

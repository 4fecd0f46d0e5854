#pragma once

#include <span>

#include "mezzo/core/tensor.h"

/// Filling, converting and moving data. None of this reaches the tape.
namespace mezzo {

void fill(const Tensor& target, Scalar value);
Tensor filled(const Shape& shape, Scalar value, DType dtype, Device device);

/// Broadcasts, converts and crosses devices as needed.
void copy(const Tensor& target, const Tensor& source);
/// Always a new tensor, laid out like `x`.
Tensor copy_of(const Tensor& x, std::optional<DType> dtype = {});

// These return `x` itself when it already is what is asked for.
Tensor cast(const Tensor& x, DType dtype);
/// Contiguous, and converted in the same pass.
Tensor packed(const Tensor& x, std::optional<DType> dtype = {});
Tensor on_device(const Tensor& x, Device device);
/// Converted, and extended with zeros to `shape`, which is contiguous if it is larger.
Tensor zero_padded(const Tensor& x, const Shape& shape, DType dtype);

/// Copies `source` into the leading corner of `target`, and zeros into the rest.
void copy_with_zero_padding(const Tensor& target, const Tensor& source);

/// A tensor of row-major host data, which is copied.
Tensor from_host(std::span<const std::byte> data, const Shape& shape, DType dtype, Device device);
/// A contiguous CPU tensor whose memory the caller may read. Waits for the device.
Tensor to_host(const Tensor& x, std::optional<DType> dtype = {});

template <class T>
Tensor tensor(const std::vector<T>& values, Device device = kCPU) {
  return from_host(std::as_bytes(std::span(values)), {std::ssize(values)}, dtype_of<T>(), device);
}

template <class T>
std::vector<T> to_vector(const Tensor& x) {
  const Tensor host = to_host(x, dtype_of<T>());
  const auto* first = static_cast<const T*>(host.data());
  return {first, first + host.numel()};
}

}  // namespace mezzo

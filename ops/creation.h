#pragma once

#include "mezzo/core/tensor.h"

namespace mezzo {

Tensor full(const Shape& shape, Scalar value, DType dtype = kFloat32, Device device = kCPU);
Tensor zeros(const Shape& shape, DType dtype = kFloat32, Device device = kCPU);
Tensor ones(const Shape& shape, DType dtype = kFloat32, Device device = kCPU);
Tensor full_like(const Tensor& model, Scalar value, std::optional<DType> dtype = {});
Tensor zeros_like(const Tensor& model, std::optional<DType> dtype = {});
Tensor ones_like(const Tensor& model, std::optional<DType> dtype = {});

/// int64 if all three numbers are integers, else float32, unless `dtype` says otherwise.
Tensor arange(Scalar start, Scalar end, Scalar step = 1, std::optional<DType> dtype = {},
              Device device = kCPU);

/// `count` evenly spaced numbers, with both ends among them.
Tensor linspace(double start, double end, int64_t count, DType dtype = kFloat32,
                Device device = kCPU);
Tensor eye(int64_t rows, int64_t columns, DType dtype = kFloat32, Device device = kCPU);

}  // namespace mezzo

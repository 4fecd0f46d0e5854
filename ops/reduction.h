#pragma once

#include "mezzo/core/tensor.h"

namespace mezzo {

// Empty `dims` means all dimensions. Sums accumulate in at least 32 bits, and integers in 64.
Tensor sum(const Tensor& x, const Shape& dims = {}, bool keepdim = false,
           std::optional<DType> dtype = {});
Tensor mean(const Tensor& x, const Shape& dims = {}, bool keepdim = false,
            std::optional<DType> dtype = {});
Tensor prod(const Tensor& x, const Shape& dims = {}, bool keepdim = false,
            std::optional<DType> dtype = {});
Tensor count_nonzero(const Tensor& x, const Shape& dims = {});
/// Equal extremes share the gradient.
Tensor amax(const Tensor& x, const Shape& dims = {}, bool keepdim = false);
Tensor amin(const Tensor& x, const Shape& dims = {}, bool keepdim = false);
Tensor any(const Tensor& x, const Shape& dims = {}, bool keepdim = false);
Tensor all(const Tensor& x, const Shape& dims = {}, bool keepdim = false);

/// The first position of the extreme; without `dim`, in the flattened tensor.
Tensor argmax(const Tensor& x, std::optional<int64_t> dim = {}, bool keepdim = false);
Tensor argmin(const Tensor& x, std::optional<int64_t> dim = {}, bool keepdim = false);

}  // namespace mezzo

#pragma once

#include "mezzo/core/formula.h"

/// Reading and writing at positions along one dimension. A bad position raises an IndexError.
namespace mezzo {

/// `index` has the rank of `x`, and holds a position for each element.
Tensor gather(const Tensor& x, int64_t dim, const Tensor& index);
/// As gather, but broadcasts; without `dim`, both tensors are flattened.
Tensor take_along_dim(const Tensor& x, const Tensor& index, std::optional<int64_t> dim = {});
const Tensor& scatter_(const Tensor& x, int64_t dim, const Tensor& index, const Operand& source);
const Tensor& scatter_add_(const Tensor& x, int64_t dim, const Tensor& index,
                           const Operand& source);

/// `index` is a vector, whose positions stand for whole slices.
Tensor index_select(const Tensor& x, int64_t dim, const Tensor& index);
const Tensor& index_add_(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source,
                         Scalar alpha = 1);
const Tensor& index_copy_(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source);
const Tensor& index_fill_(const Tensor& x, int64_t dim, const Tensor& index, const Operand& value);

inline Tensor scatter(const Tensor& x, int64_t dim, const Tensor& index, const Operand& source) {
  return scatter_(x.clone(), dim, index, source);
}
inline Tensor scatter_add(const Tensor& x, int64_t dim, const Tensor& index,
                          const Operand& source) {
  return scatter_add_(x.clone(), dim, index, source);
}
inline Tensor index_add(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source,
                        Scalar alpha = 1) {
  return index_add_(x.clone(), dim, index, source, alpha);
}
inline Tensor index_copy(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source) {
  return index_copy_(x.clone(), dim, index, source);
}
inline Tensor index_fill(const Tensor& x, int64_t dim, const Tensor& index, const Operand& value) {
  return index_fill_(x.clone(), dim, index, value);
}

}  // namespace mezzo

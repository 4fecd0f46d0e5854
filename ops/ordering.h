#pragma once

#include <tuple>

#include "mezzo/core/formula.h"

/// Ops that depend on the order of values. Equal values keep their order, and NaN is the largest.
namespace mezzo {

/// Also a tuple, for `std::get` and `std::tie`.
struct ValuesAndIndices : std::tuple<Tensor, Tensor> {
  ValuesAndIndices() = default;
  ValuesAndIndices(Tensor values, Tensor indices) : tuple(std::move(values), std::move(indices)) {}
  ValuesAndIndices(const ValuesAndIndices& other) : tuple(other.values, other.indices) {}
  ValuesAndIndices& operator=(const ValuesAndIndices& other) {
    tuple::operator=(std::tie(other.values, other.indices));
    return *this;
  }
  ~ValuesAndIndices() = default;

  Tensor &values = std::get<0>(*this), &indices = std::get<1>(*this);
};

ValuesAndIndices sort(const Tensor& x, int64_t dim = -1, bool descending = false);
Tensor argsort(const Tensor& x, int64_t dim = -1, bool descending = false);
ValuesAndIndices topk(const Tensor& x, int64_t k, int64_t dim = -1, bool largest = true);
/// The `k`th smallest, counting from 1.
ValuesAndIndices kthvalue(const Tensor& x, int64_t k, int64_t dim = -1, bool keepdim = false);
/// The lower of two middle values, or NaN if there is one.
ValuesAndIndices median(const Tensor& x, int64_t dim, bool keepdim = false);
/// Interpolates linearly. `q` is a number, or a vector that gives the result a first dimension.
Tensor quantile(const Tensor& x, const Operand& q, std::optional<int64_t> dim = {},
                bool keepdim = false);
/// The first extreme alone gets the gradient.
ValuesAndIndices max(const Tensor& x, int64_t dim, bool keepdim = false);
ValuesAndIndices min(const Tensor& x, int64_t dim, bool keepdim = false);

/// How many entries of `sorted` are below each value, or with `right` not above it. `sorted` is
/// one vector, or has a row for each row of `values`.
Tensor searchsorted(const Tensor& sorted, const Tensor& values, bool right = false);

/// Whether each element of `x` is among `candidates`.
Tensor isin(const Tensor& x, const Tensor& candidates);

}  // namespace mezzo

template <>
struct std::tuple_size<mezzo::ValuesAndIndices> : integral_constant<size_t, 2> {};
template <size_t kPosition>
struct std::tuple_element<kPosition, mezzo::ValuesAndIndices> : type_identity<mezzo::Tensor> {};

#pragma once

#include "mezzo/core/tensor.h"

/// Weights that are worked out from other parameters before each use.
namespace mezzo::nn {

/// The norm of each slice along `dim`, shaped to broadcast; with -1, that of the whole tensor.
Tensor norm_except_dim(const Tensor& x, double order = 2, int64_t dim = 0);
/// `direction`, scaled so that those norms are `magnitude` (Salimans and Kingma, 2016).
Tensor weight_norm(const Tensor& direction, const Tensor& magnitude, int64_t dim = 0);

/// Estimates of the first singular vectors of a weight, seen as a matrix with `dim` as its rows.
struct SingularVectors {
  /// Random unit vectors.
  static SingularVectors for_weight(const Tensor& weight, int64_t dim, double eps);

  /// Improves them in place, by power iterations that start with `left` or with `right`.
  void improve(const Tensor& weight, int64_t iterations, bool left_first) const;
  /// The weight over its largest singular value (Miyato et al., 2018).
  Tensor normalize(const Tensor& weight) const;

  Tensor left, right;
  int64_t dim = 0;
  double eps = 1e-12;
};

}  // namespace mezzo::nn

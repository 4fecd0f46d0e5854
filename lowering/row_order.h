#pragma once

#include "mezzo/core/tensor.h"

namespace mezzo {

/// Numbers the rows that run along one dimension of a tensor, in the order in which they lie in its
/// memory. Each method serves any tensor whose shape differs from that one's only in that
/// dimension.
class RowOrder {
 public:
  RowOrder(const Layout& model, int dim);

  int64_t rows() const { return sizes_.numel(); }
  /// As [rows, columns]: a view where the strides allow one, else a copy.
  Tensor matrix(const Tensor& x) const;
  /// The inverse, which is always a view.
  Tensor restored(const Tensor& matrix) const;

 private:
  /// The dimensions, outermost first and that of the rows last; and the sizes of all but that.
  Shape order_, sizes_;
};

}  // namespace mezzo

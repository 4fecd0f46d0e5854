#include "mezzo/lowering/row_order.h"

#include <utility>

#include "mezzo/core/views.h"

namespace mezzo {

RowOrder::RowOrder(const Layout& model, int dim) {
  for (int d = 0; d < model.shape.size(); ++d) {
    if (d != dim) order_.push_back(d);
  }
  std::ranges::stable_sort(order_, std::greater(), [&](int64_t d) { return model.strides[d]; });
  for (const int64_t d : order_) sizes_.push_back(model.shape[d]);
  order_.push_back(dim);
}

Tensor RowOrder::matrix(const Tensor& x) const { return views::as_rows(views::permute(x, order_)); }

Tensor RowOrder::restored(const Tensor& matrix) const {
  Layout layout{order_, order_, matrix.layout().offset};
  layout.shape[order_.back()] = matrix.size(1);
  layout.strides[order_.back()] = matrix.stride(1);
  int64_t stride = matrix.stride(0);
  for (int i = sizes_.size(); i-- > 0;) {
    layout.shape[order_[i]] = sizes_[i];
    layout.strides[order_[i]] = std::exchange(stride, stride * sizes_[i]);
  }
  return matrix.alias(layout);
}

}  // namespace mezzo

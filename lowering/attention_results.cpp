#include "mezzo/lowering/attention_results.h"

#include <algorithm>
#include <utility>

#include "mezzo/core/views.h"

namespace mezzo {

Tensor empty_heads(const Shape& shape, const Tensor& model) {
  Shape order = {0, 1, 2, 3};
  std::stable_sort(order.begin(), order.end() - 1,
                   [&](int64_t a, int64_t b) { return model.stride(a) > model.stride(b); });
  Shape strides = shape;
  int64_t stride = 1;
  for (int i = 3; i >= 0; --i) strides[order[i]] = std::exchange(stride, stride * shape[order[i]]);
  return empty_strided(shape, strides, model.dtype(), model.device());
}

Tensors empty_gradients(const Tensor& query, const Tensor& key, const Tensor& value) {
  Layout stacked{query.shape(), query.strides()};
  const int64_t step = key.layout().offset - query.layout().offset;
  const auto follows = [&](const Tensor& x, int64_t steps) {
    return x.storage() == query.storage() &&
           x.layout() ==
               Layout{query.shape(), query.strides(), query.layout().offset + steps * step};
  };
  stacked.shape.insert(0, 3);
  stacked.strides.insert(0, step);
  const bool has_whole_rows =
      query.stride(3) == 1 &&
      std::all_of(stacked.strides.begin(), stacked.strides.end() - 1,
                  [&](int64_t stride) { return stride > 0 && stride % query.size(3) == 0; });
  if (has_whole_rows && follows(key, 1) && follows(value, 2) && stacked.is_dense()) {
    const Tensor all = empty_strided(stacked.shape, stacked.strides, query.dtype(), query.device());
    return {views::select(all, 0, 0), views::select(all, 0, 1), views::select(all, 0, 2)};
  }
  return {empty_heads(query.shape(), query), empty_heads(key.shape(), key),
          empty_heads(value.shape(), value)};
}

Formula mask_gradient(const prim::AttentionBackward& backward) {
  return formula([](Expr gradient, Expr factor) { return gradient * factor; },
                 views::slice(backward.dproducts, 3, 0, backward.inputs.keys()),
                 1 / backward.inputs.scale);
}

}  // namespace mezzo

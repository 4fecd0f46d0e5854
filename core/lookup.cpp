#include "mezzo/core/lookup.h"

#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/views.h"

namespace mezzo {

Tensor gathered(const Tensor& source, prim::Lookup lookup) {
  Tensor out = empty(lookup.index.shape(), source.dtype(), source.device());
  dispatch(prim::Gather{source, std::move(lookup), out});
  return out;
}

void scatter_add_into(const Tensor& target, prim::Lookup lookup, const Tensor& source) {
  const DType dtype = target.dtype();
  const Tensor sums = size_of(dtype) < 4 ? copy_of(target, compute_type(dtype)) : target;
  const Tensor values = views::expand(source, lookup.index.shape());
  dispatch(prim::Scatter{sums, std::move(lookup), values, /*accumulate=*/true});
  if (!sums.is(target)) copy(target, sums);
}

Tensor slice_positions(const Tensor& positions, const Shape& shape, int dim) {
  return positions.alias({shape.with(dim, positions.numel()),
                          Shape::filled(shape.size(), 0).with(dim, positions.stride(0)),
                          positions.layout().offset});
}

void check_index_dtype(std::string_view op, const Tensor& index) {
  MEZZO_CHECK(index.dtype() == kInt64 || index.dtype() == kInt32, op,
              ": indices must be int64 or int32, but are ", index.dtype());
}

}  // namespace mezzo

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
  const Tensor sums = cast(target, dtype_for_sums(target.dtype(), target.shape(), lookup));
  const Tensor values = views::expand(source, lookup.index.shape());
  dispatch(prim::Scatter{sums, std::move(lookup), values, /*accumulate=*/true});
  if (!sums.is(target)) copy(target, sums);
}

DType dtype_for_sums(DType dtype, const Shape& shape, const prim::Lookup& lookup) {
  constexpr int64_t kSparse = 8;
  const bool is_sparse = is_half(dtype) && lookup.index.numel() <= shape.numel() / kSparse;
  return size_of(dtype) >= 4 || is_sparse ? dtype : compute_type(dtype);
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

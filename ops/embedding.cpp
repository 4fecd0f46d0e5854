#include "mezzo/ops/embedding.h"

#include "mezzo/amp/float8.h"
#include "mezzo/autograd/higher_order.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/lookup.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/keeping_op.h"

namespace mezzo {
namespace {

const KeepingOp kEmbedding("embedding");

}  // namespace

std::optional<int64_t> resolve_padding_idx(std::optional<int64_t> padding_idx, int64_t rows) {
  if (!padding_idx) return padding_idx;
  MEZZO_CHECK_AS(ValueError, *padding_idx >= -rows && *padding_idx < rows,
                 "embedding: padding_idx ", *padding_idx, " is outside a table of ", rows, " rows");
  return *padding_idx < 0 ? *padding_idx + rows : *padding_idx;
}

Tensor embedding(const Tensor& indices, const Tensor& weight, std::optional<int64_t> padding_idx) {
  MEZZO_CHECK(weight.dim() == 2, "embedding: weight ", weight.shape(), " must be a matrix");
  check_index_dtype(kEmbedding.name, indices);
  check_same_device(kEmbedding.name, {indices, weight});
  amp::note_embedding(weight);
  const Shape table = weight.shape();
  padding_idx = resolve_padding_idx(padding_idx, table[0]);
  const auto rows_at = [table](const Tensor& positions) {
    return prim::Lookup{kEmbedding.name, 0, slice_positions(positions, table, 0)};
  };

  const Tensor positions = views::reshape(indices, {indices.numel()});
  Shape shape = indices.shape();
  shape.push_back(table[1]);
  const auto backward = [=, positions = save(positions)](const Tensor& grad) {
    const prim::Lookup rows = rows_at(positions.get());
    Tensor sums = filled(table, 0, dtype_for_sums(grad.dtype(), table, rows), grad.device());
    scatter_add_into(sums, rows, views::as_rows(grad));
    if (padding_idx) fill(views::select(sums, 0, *padding_idx), 0);
    return sums;
  };
  const auto transposed = [=, positions = save(positions)](const Tensor& sums) {
    const Tensor rows = padding_idx ? copy_of(sums) : sums;
    if (padding_idx) fill(views::select(rows, 0, *padding_idx), 0);
    return views::reshape(gathered(rows, rows_at(positions.get())), shape);
  };
  return record(kEmbedding.name, views::reshape(gathered(weight, rows_at(positions)), shape),
                {weight}, autograd::linear_backward(backward, transposed));
}

}  // namespace mezzo

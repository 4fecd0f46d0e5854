#include "mezzo/ops/embedding_bag.h"

#include "mezzo/core/lookup.h"
#include "mezzo/ops/arithmetic.h"
#include "mezzo/ops/creation.h"
#include "mezzo/ops/embedding.h"
#include "mezzo/ops/gather.h"
#include "mezzo/ops/keeping_op.h"
#include "mezzo/ops/logic.h"
#include "mezzo/ops/ordering.h"
#include "mezzo/ops/require.h"
#include "mezzo/ops/scatter_reduce.h"
#include "mezzo/ops/view.h"

namespace mezzo {
namespace {

const KeepingOp kEmbeddingBag("embedding_bag");

/// The number of the bag that each index is in.
Tensor bags_of(const Tensor& indices, const Tensor& offsets) {
  const Tensor places = arange(0, indices.numel(), 1, kInt64, indices.device());
  if (indices.dim() == 2) return floor_divide(places, std::max<int64_t>(indices.size(1), 1));
  check_index_dtype(kEmbeddingBag.name, offsets);
  if (const int64_t count = offsets.numel(); count > 0) {
    constexpr const char* kRule =
        "embedding_bag: offsets must ascend from 0 to at most the number of indices";
    require_all(logical_and(offsets[0] == 0, offsets[-1] <= indices.numel()), kRule);
    require_all(narrow(offsets, 0, 0, count - 1) <= narrow(offsets, 0, 1, count - 1), kRule);
  }
  return clamp(searchsorted(offsets.to(kInt64), places, /*right=*/true) - 1, 0);
}

}  // namespace

Tensor embedding_bag(const Tensor& indices, const Tensor& weight,
                     const EmbeddingBagOptions& options) {
  const auto& [offsets, mode, factors, include_last_offset, padding_idx] = options;
  MEZZO_CHECK_AS(ValueError, mode == "sum" || mode == "mean" || mode == "max",
                 "embedding_bag: mode must be 'sum', 'mean' or 'max', but is '", mode, "'");
  MEZZO_CHECK_AS(
      ValueError, offsets.defined() ? indices.dim() == 1 && offsets.dim() == 1 : indices.dim() == 2,
      "embedding_bag: expected a vector of indices with a vector of offsets, or a matrix ",
      "without, but the indices are ", indices.shape());
  MEZZO_CHECK_AS(
      ValueError, !factors.defined() || (mode == "sum" && factors.shape() == indices.shape()),
      "embedding_bag: per_sample_weights are for mode 'sum', and must have the shape of ",
      "the indices, ", indices.shape());
  kEmbeddingBag.check_floating(weight);
  const Tensor flat = flatten(indices);
  Tensor rows = embedding(flat, weight).to(compute_type(weight.dtype()));
  if (factors.defined()) rows = rows * unsqueeze(flatten(factors), 1).to(rows.dtype());

  // What is in no bag goes to a spare one after the last.
  const int64_t count = offsets.defined()
                            ? std::max<int64_t>(offsets.numel() - int64_t{include_last_offset}, 0)
                            : indices.size(0);
  Tensor bags = bags_of(indices, offsets);
  if (const auto padding = resolve_padding_idx(padding_idx, weight.size(0)))
    bags = masked_fill(bags, flat == *padding, count);
  const Tensor blank = zeros({count + 1, weight.size(1)}, rows.dtype(), rows.device());
  Tensor reduced = mode == "max"
                       ? index_reduce(blank, 0, bags, rows, "amax", /*include_self=*/false)
                       : index_add_(blank, 0, bags, rows);
  if (mode == "mean") {
    const Tensor sizes = scatter_add_(zeros({count + 1}, kInt64, rows.device()), 0, bags, 1);
    reduced = reduced / unsqueeze(clamp(sizes, 1), 1);
  }
  return narrow(reduced, 0, 0, count).to(weight.dtype());
}

}  // namespace mezzo

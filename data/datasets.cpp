#include "mezzo/data/datasets.h"

#include <numeric>

#include "mezzo/core/copy.h"
#include "mezzo/ops/gather.h"
#include "mezzo/ops/sampling.h"

namespace mezzo::data {

int64_t common_length(const Tensors& tensors) {
  for (const Tensor& x : tensors) {
    MEZZO_CHECK_AS(ValueError, x.dim() > 0 && x.size(0) == tensors[0].size(0),
                   "TensorDataset: all tensors need the same number of rows, but have shapes ",
                   tensors[0].shape(), " and ", x.shape());
  }
  return tensors.at(0).size(0);
}

Tensors rows_at(const Tensors& tensors, const Indices& indices) {
  Tensors rows;
  for (const Tensor& x : tensors) rows.push_back(index_select(x, 0, tensor(indices, x.device())));
  return rows;
}

std::vector<Indices> random_pieces(int64_t count, const std::vector<int64_t>& lengths,
                                   const std::optional<Generator>& generator) {
  MEZZO_CHECK_AS(ValueError,
                 std::reduce(lengths.begin(), lengths.end()) == count &&
                     std::ranges::none_of(lengths, [](int64_t length) { return length < 0; }),
                 "random_split: the lengths must not be negative, and must add up to ", count);
  const Indices order = to_vector<int64_t>(randperm(count, kInt64, kCPU, generator));
  std::vector<Indices> pieces;
  auto next = order.begin();
  for (const int64_t length : lengths) {
    pieces.emplace_back(next, next + length);
    next += length;
  }
  return pieces;
}

}  // namespace mezzo::data

#include "mezzo/data/sample.h"

#include "mezzo/ops/join.h"

namespace mezzo::data {

Tensors collate(const std::vector<Tensors>& samples) {
  if (samples.empty()) return {};
  const Tensors& first = samples[0];
  std::vector<Tensors> columns(first.size());
  for (const Tensors& sample : samples) {
    MEZZO_CHECK(sample.size() == first.size(), "DataLoader: one sample has ", first.size(),
                " tensors, and another ", sample.size());
    for (size_t i = 0; i < first.size(); ++i) {
      if (!sample[i].defined() && !first[i].defined()) continue;
      MEZZO_CHECK(sample[i].shape() == first[i].shape(), "DataLoader: samples of shapes ",
                  first[i].shape(), " and ", sample[i].shape(),
                  " cannot be stacked; give the data set a get_batch that pads them");
      columns[i].push_back(sample[i]);
    }
  }
  Tensors batch;
  for (const Tensors& column : columns) batch.push_back(column.empty() ? Tensor() : stack(column));
  return batch;
}

}  // namespace mezzo::data

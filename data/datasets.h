#pragma once

#include "mezzo/core/random.h"
#include "mezzo/data/sample.h"

namespace mezzo::data {

/// The length that all of `tensors` share in their first dimension.
int64_t common_length(const Tensors& tensors);
Tensors rows_at(const Tensors& tensors, const Indices& indices);

/// The rows of one or more tensors. With two, a sample is an Example.
template <size_t kCount>
class TensorDataset {
 public:
  using Sample =
      std::conditional_t<kCount == 1, Tensor,
                         std::conditional_t<kCount == 2, Example, std::array<Tensor, kCount>>>;

  template <std::same_as<Tensor>... Parts>
  explicit TensorDataset(const Parts&... parts)
      : tensors_{parts...}, size_(common_length(tensors_)) {}

  int64_t size() const { return size_; }
  Sample get(int64_t index) const {
    Tensors rows = tensors_;
    for (Tensor& row : rows) row = row[index];
    return sample_of<Sample>(rows);
  }
  Sample get_batch(const Indices& indices) const {
    return sample_of<Sample>(rows_at(tensors_, indices));
  }

 private:
  Tensors tensors_;
  int64_t size_;
};
template <class... Parts>
TensorDataset(const Parts&...) -> TensorDataset<sizeof...(Parts)>;

/// Some samples of a data set, which it may share with other subsets.
template <Dataset D>
class Subset {
 public:
  Subset(std::shared_ptr<D> whole, Indices indices)
      : whole_(std::move(whole)), indices_(std::move(indices)) {
    for (const int64_t index : indices_) {
      MEZZO_CHECK_AS(IndexError, index >= 0 && index < static_cast<int64_t>(whole_->size()),
                     "Subset: index ", index, " is out of range for ", whole_->size(), " samples");
    }
  }
  Subset(D whole, Indices indices)
      : Subset(std::make_shared<D>(std::move(whole)), std::move(indices)) {}

  int64_t size() const { return std::ssize(indices_); }
  auto get(int64_t index) const { return whole_->get(indices_.at(index)); }
  auto get_batch(Indices indices) const {
    for (int64_t& index : indices) index = indices_.at(index);
    return batch_at(*whole_, indices);
  }

 private:
  std::shared_ptr<D> whole_;
  Indices indices_;
};

/// The numbers below `count`, shuffled and cut into pieces of these lengths.
std::vector<Indices> random_pieces(int64_t count, const std::vector<int64_t>& lengths,
                                   const std::optional<Generator>& generator);

/// `lengths` must add up to the data set's size.
template <Dataset D>
std::vector<Subset<D>> random_split(D dataset, const std::vector<int64_t>& lengths,
                                    const std::optional<Generator>& generator = {}) {
  const auto whole = std::make_shared<D>(std::move(dataset));
  std::vector<Subset<D>> subsets;
  for (Indices& piece : random_pieces(whole->size(), lengths, generator))
    subsets.emplace_back(whole, std::move(piece));
  return subsets;
}

/// Each sample of `dataset`, as `transform` returns it.
template <Dataset D, class Transform>
struct Transformed {
  int64_t size() { return dataset.size(); }
  auto get(int64_t index) { return transform(dataset.get(index)); }

  D dataset;
  Transform transform;
};
template <class D, class Transform>
Transformed(D, Transform) -> Transformed<D, Transform>;

}  // namespace mezzo::data

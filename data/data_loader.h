#pragma once

#include "mezzo/data/samplers.h"
#include "mezzo/io/value.h"

namespace mezzo::data {

class Workers;

struct DataLoaderOptions {
  int64_t batch_size = 1;
  /// Short for a RandomSampler.
  bool shuffle = false;
  /// By default a SequentialSampler.
  Sampler sampler;
  /// Leaves out a last batch that is not full.
  bool drop_last = false;
  /// Threads that make batches ahead, `prefetch_factor` each. The batches do not depend on it.
  int64_t workers = 0, prefetch_factor = 2;
  /// Where batches go. On the way to a GPU they are pinned, so that uploads hold nothing up.
  std::optional<Device> device;
  /// Of the order, and of all that the data set draws. By default it is drawn itself.
  std::optional<uint64_t> seed;
};

/// What a DataLoader does whatever its data set.
class BatchSource {
 public:
  BatchSource(BatchSource&& other) noexcept = default;
  BatchSource& operator=(BatchSource&& other) = delete;

  /// The number of batches in the present epoch.
  int64_t size();
  /// From 0.
  int64_t epoch() const { return epoch_; }

  /// The position after the last batch that was handed out, whatever has been made ahead.
  io::Value state_dict() const;
  void load_state_dict(const io::Value& saved);

 protected:
  using Fetch = std::function<Tensors(const Indices&)>;
  BatchSource(std::function<int64_t()> dataset_size, Fetch fetch, DataLoaderOptions options);

  /// Moves on to a new epoch, unless none of this one is used or it has just been restored.
  void start_pass();
  /// Nothing at the end of the epoch, which then moves on to the next.
  std::optional<Tensors> next_in_epoch();
  Tensors next_in_any_epoch();

 private:
  const Indices& order();
  void move_to(int64_t epoch, int64_t position);
  void request_ahead();

  std::function<int64_t()> dataset_size_;
  Fetch fetch_;
  DataLoaderOptions options_;
  uint64_t seed_;
  /// Of the epoch's samples: how many have been handed out, and how many asked for.
  int64_t epoch_ = 0, position_ = 0, requested_ = 0;
  bool is_restored_ = false;
  std::optional<Indices> order_;
  std::shared_ptr<Workers> workers_;
};

/// Batches of a data set. Each loop over it is one epoch:
///
///     data::DataLoader loader(data::TensorDataset(x, y), {.batch_size = 64, .shuffle = true});
///     for (auto& [inputs, labels] : loader) step(inputs, labels);
template <Dataset D>
class DataLoader : public BatchSource {
 public:
  using Batch = decltype(batch_at(std::declval<D&>(), Indices()));

  explicit DataLoader(D dataset, DataLoaderOptions options = {})
      : DataLoader(std::make_shared<D>(std::move(dataset)), std::move(options)) {}
  explicit DataLoader(const std::shared_ptr<D>& dataset, DataLoaderOptions options = {})
      : BatchSource(
            [dataset] { return static_cast<int64_t>(dataset->size()); },
            [dataset](const Indices& indices) { return tensors_of(batch_at(*dataset, indices)); },
            std::move(options)) {}

  class Iterator {
   public:
    explicit Iterator(DataLoader& loader) : loader_(&loader) { ++*this; }

    Batch& operator*() { return *batch_; }
    Batch* operator->() { return &*batch_; }
    Iterator& operator++() {
      batch_.reset();
      if (const auto tensors = loader_->next_in_epoch()) batch_ = sample_of<Batch>(*tensors);
      return *this;
    }
    bool operator==(std::default_sentinel_t /*end*/) const { return !batch_; }

   private:
    DataLoader* loader_;
    std::optional<Batch> batch_;
  };

  Iterator begin() {
    start_pass();
    return Iterator(*this);
  }
  std::default_sentinel_t end() const { return {}; }
  /// For a loop that counts steps: one epoch follows another without end.
  Batch next() { return sample_of<Batch>(next_in_any_epoch()); }
};

}  // namespace mezzo::data

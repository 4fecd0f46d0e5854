#pragma once

#include <functional>

#include "mezzo/core/random.h"
#include "mezzo/data/sample.h"

namespace mezzo::data {

/// One pass over a data set.
struct Epoch {
  int64_t dataset_size = 0;
  /// From 0.
  int64_t number = 0;
  /// The loader's.
  uint64_t seed = 0;

  /// The same whenever this epoch comes again, and another for each `stream`.
  Generator generator(uint64_t stream = 0) const;
};

/// The samples of an epoch, in order. It must depend on nothing but `epoch`, or a run could not
/// resume.
using Sampler = std::function<Indices(const Epoch& epoch)>;

struct SequentialSampler {
  Indices operator()(const Epoch& epoch) const;
};

struct RandomSampler {
  Indices operator()(const Epoch& epoch) const;
};

/// Draws each sample in proportion to its weight.
struct WeightedRandomSampler {
  Indices operator()(const Epoch& epoch) const;

  Tensor weights;
  /// By default as many as the data set has.
  std::optional<int64_t> num_samples;
  bool replacement = true;
};

/// One rank's share of what `order` gives. All ranks get equally many samples, so a few are
/// repeated, or with `drop_last` left out.
struct DistributedSampler {
  Indices operator()(const Epoch& epoch) const;

  int64_t rank = 0, num_replicas = 1;
  Sampler order = RandomSampler();
  /// In place of the loader's, which may differ from rank to rank.
  uint64_t seed = 0;
  bool drop_last = false;
};

}  // namespace mezzo::data

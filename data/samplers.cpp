#include "mezzo/data/samplers.h"

#include <numeric>
#include <random>

#include "mezzo/core/copy.h"
#include "mezzo/ops/sampling.h"

namespace mezzo::data {

Generator Epoch::generator(uint64_t stream) const {
  // The standard fixes what a seed sequence gives, so a run resumes under any compiler.
  std::seed_seq mixer{seed, seed >> 32U, static_cast<uint64_t>(number), stream, stream >> 32U};
  std::array<uint32_t, 2> words{};
  mixer.generate(words.begin(), words.end());
  return Generator(kCPU, uint64_t{words[0]} << 32U | words[1]);
}

Indices SequentialSampler::operator()(const Epoch& epoch) const {
  Indices indices(epoch.dataset_size);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

Indices RandomSampler::operator()(const Epoch& epoch) const {
  return to_vector<int64_t>(randperm(epoch.dataset_size, kInt64, kCPU, epoch.generator()));
}

Indices WeightedRandomSampler::operator()(const Epoch& epoch) const {
  MEZZO_CHECK_AS(ValueError, weights.shape() == Shape{epoch.dataset_size},
                 "WeightedRandomSampler: the data set has ", epoch.dataset_size,
                 " samples, but the weights have shape ", weights.shape());
  return to_vector<int64_t>(multinomial(to_host(weights, kFloat64),
                                        num_samples.value_or(epoch.dataset_size), replacement,
                                        epoch.generator()));
}

Indices DistributedSampler::operator()(const Epoch& epoch) const {
  MEZZO_CHECK_AS(ValueError, rank >= 0 && rank < num_replicas, "DistributedSampler: rank ", rank,
                 " is not one of ", num_replicas);
  const Indices all = order({epoch.dataset_size, epoch.number, seed});
  const int64_t count = std::ssize(all);
  Indices share(drop_last ? count / num_replicas : ceil_div(count, num_replicas));
  for (int64_t i = 0; i < std::ssize(share); ++i) share[i] = all[(i * num_replicas + rank) % count];
  return share;
}

}  // namespace mezzo::data

#pragma once

#include <span>
#include <tuple>

#include "mezzo/core/tensor.h"

namespace mezzo::data {

/// An input and its label, or a batch of them.
struct Example {
  Tensor data, target;
};

using Indices = std::vector<int64_t>;

/// A sample is a Tensor, an Example, or a pair, tuple, array or vector of tensors.
template <class Sample>
Tensors tensors_of(const Sample& sample) {
  if constexpr (std::is_same_v<Sample, Tensor> || std::is_same_v<Sample, Tensors>) {
    return {sample};
  } else if constexpr (std::is_same_v<Sample, Example>) {
    return {sample.data, sample.target};
  } else {
    return std::apply([](const auto&... parts) { return Tensors{parts...}; }, sample);
  }
}

/// The inverse of `tensors_of`.
template <class Sample>
Sample sample_of(const Tensors& tensors) {
  if constexpr (std::is_same_v<Sample, Tensors>) {
    return tensors;
  } else if constexpr (std::is_same_v<Sample, Tensor>) {
    return tensors[0];
  } else if constexpr (std::is_same_v<Sample, Example>) {
    return {tensors[0], tensors[1]};
  } else {
    Sample sample;
    auto next = tensors.begin();
    std::apply([&](auto&... parts) { ((parts = *next++), ...); }, sample);
    return sample;
  }
}

/// Stacks each part of the samples. One that is undefined in all of them stays so.
Tensors collate(const std::vector<Tensors>& samples);

/// A data set has `size()`, and `get(index)` for a sample, or else `get_batch(indices)`: for
/// padding, or for speed. With workers, several threads call these at once.
template <class D>
concept MakesBatches = requires(D dataset, const Indices& indices) { dataset.get_batch(indices); };
template <class D>
concept Dataset = requires(D dataset) { dataset.size(); } &&
                  (MakesBatches<D> || requires(D dataset) { dataset.get(int64_t{0}); });

template <Dataset D>
auto batch_at(D& dataset, const Indices& indices) {
  if constexpr (MakesBatches<D>) {
    return dataset.get_batch(indices);
  } else {
    std::vector<Tensors> samples;
    samples.reserve(indices.size());
    for (const int64_t index : indices) samples.push_back(tensors_of(dataset.get(index)));
    return sample_of<std::decay_t<decltype(dataset.get(int64_t{0}))>>(collate(samples));
  }
}

}  // namespace mezzo::data

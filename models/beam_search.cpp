#include "mezzo/models/beam_search.h"

#include <cmath>

#include "mezzo/ops/ops.h"

namespace mezzo::models {
namespace {

constexpr int64_t kMostCandidates = 256;

/// The largest few of each row, which is cheaper than sorting it. They are struck out of `scores`.
ValuesAndIndices take_best(const Tensor& scores, int64_t count) {
  Tensors values, indices;
  for (int64_t i = 0; i < count; ++i) {
    const ValuesAndIndices best = max(scores, 1, /*keepdim=*/true);
    values.push_back(best.values);
    indices.push_back(best.indices);
    if (i + 1 < count) scatter_(scores, 1, best.indices, -INFINITY);
  }
  return {cat(values, 1), cat(indices, 1)};
}

}  // namespace

Tensor beam_search(const NextLogits& next_logits, const Tensor& limits, Marks marks,
                   int64_t beam_size, double length_penalty) {
  MEZZO_CHECK_AS(ValueError, beam_size >= 1 && beam_size <= kMostCandidates,
                 "beam search: beam_size must be from 1 to ", kMostCandidates, ", but is ",
                 beam_size);
  MEZZO_CHECK_AS(ValueError, all(limits >= 1).item().to<bool>(),
                 "beam search: max_length must be at least 1");
  const int64_t batch = limits.size(0);
  const Device device = limits.device();
  const Tensor sentences = unsqueeze(arange(0, batch, 1, kInt64, device), 1);
  // All are [batch, candidates], and the history is [steps, batch * candidates].
  Tensor words = full({batch, 1}, marks.start, kInt64, device), parents = sentences;
  Tensor scores = zeros({batch, 1}, kFloat32, device), finished = zeros({batch, 1}, kBool, device);
  Tensor history = zeros({0, batch}, kInt64, device);

  for (int64_t length = 1; !all(finished).item().to<bool>(); ++length) {
    const Tensor odds = log_softmax(next_logits(words, flatten(parents)), 2, kFloat32);
    const int64_t vocab = odds.size(2);
    const Tensor word = arange(0, vocab, 1, kInt64, device);
    const Tensor allowed =
        where(view(limits, {batch, 1, 1}) > length, (word != marks.padding) & (word != marks.start),
              word == marks.end);
    // A finished candidate keeps its place and its score, by taking padding at no cost.
    const Tensor gains = where(unsqueeze(finished, 2), where(word == marks.padding, 0.0, -INFINITY),
                               where(allowed, odds, -INFINITY));
    const ValuesAndIndices best = take_best(flatten(unsqueeze(scores, 2) + gains, 1), beam_size);
    parents = sentences * words.size(1) + floor_divide(best.indices, vocab);
    scores = best.values;
    // So that the search ends even if there are too few candidates, or the model gives NaN.
    words = where(isfinite(scores), remainder(best.indices, vocab), marks.padding);
    finished = (words == marks.end) | (words == marks.padding);
    history = cat({index_select(history, 1, flatten(parents)), view(words, {1, -1})});
  }

  const Tensor lengths = view(sum(history != marks.padding, {0}), {batch, beam_size});
  const Tensor ranks = scores / pow(to(maximum(lengths, 1), kFloat32), length_penalty);
  return index_select(history, 1, flatten(sentences) * beam_size + argmax(ranks, 1));
}

}  // namespace mezzo::models

#pragma once

#include <functional>

#include "mezzo/core/tensor.h"

namespace mezzo::models {

struct Marks {
  int64_t padding, start, end;
};

/// From each candidate's latest word [batch, candidates] to logits [batch, candidates, vocab] for
/// its next. `parents` [batch * candidates] says which candidate of the last call each continues;
/// in the first call there is one for each sentence.
using NextLogits = std::function<Tensor(const Tensor& words, const Tensor& parents)>;

/// The best sentences found, as the padded columns of [steps, batch]. Each ends with the end mark,
/// at the latest when it is as long as its entry of `limits` [batch].
Tensor beam_search(const NextLogits& next_logits, const Tensor& limits, Marks marks,
                   int64_t beam_size, double length_penalty);

}  // namespace mezzo::models

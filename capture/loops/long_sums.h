#pragma once

#include "mezzo/capture/graph/step_graph.h"

namespace mezzo::capturing {

/// A sum that is taken one addition at a time, as a gradient is. Nothing else sees its partial
/// sums.
struct LongSum {
  struct Term {
    Tensor value;
    /// The primitives that make it, if nothing but the sum reads it.
    std::vector<size_t> makers;
  };
  /// Addition `i` adds term `i + 1` to the sum of those before.
  std::vector<Term> terms;
  std::vector<size_t> additions;
};

std::vector<LongSum> find_long_sums(const StepGraph& graph, size_t least_terms);

/// Rewrites the additions so that they leave out some terms, though not all.
void drop_terms(StepGraph& graph, const LongSum& sum, const std::vector<bool>& dropped);

/// Whether `x` is all of its buffer.
bool is_whole(const Tensor& x);
Formula sum_of(const Operand& a, const Operand& b);

}  // namespace mezzo::capturing

#pragma once

#include <functional>

#include "mezzo/core/primitives/recurrent.h"

namespace mezzo {

/// A service of backends on which CellLoop and Recurrence are different kernels.
class CellLoopChoice {
 public:
  /// The same work by each route.
  struct Trials {
    std::function<void()> cell_loops, library;
  };
  using MakeTrials = std::function<Trials(const prim::RecurrentStack&)>;

  virtual ~CellLoopChoice() = default;
  /// May time trials of a stack that resembles this one.
  virtual bool prefers_cell_loops(const prim::RecurrentStack& stack, const MakeTrials& make) = 0;
};

/// Whether both matrices of a layer are small enough to stay in one processor's registers. Its
/// CellLoop then multiplies the input too, and several such layers are one call.
inline bool is_small_layer(const prim::RecurrentStack& stack, int64_t inputs) {
  constexpr int64_t kChunk = 32, kMostColumns = 576, kMostWidth = 96;
  // Elman's cell has fewer weights, but its input takes as many registers as a GRU's.
  const int64_t gates = std::max<int64_t>(stack.gates(), 3);
  return stack.hidden_size <= kMostWidth &&
         gates * (round_up(inputs, kChunk) + round_up(stack.hidden_size, kChunk)) <= kMostColumns;
}

}  // namespace mezzo

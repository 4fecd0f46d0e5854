#pragma once

#include <optional>

#include "mezzo/core/primitives/recurrent.h"
#include "mezzo/cuda/jit/launcher.h"

namespace mezzo::cuda {

/// Whether one block's registers hold the recurrent weights, so that there is nothing to divide.
inline bool is_narrow(const prim::RecurrentStack& stack) {
  constexpr int64_t kMostWidth = 128;
  return stack.hidden_size <= kMostWidth;
}

enum class CellPass : uint8_t { kForward, kBackward };

struct WideLayer {
  int64_t gates, hidden_size, batch;
  CellPass pass;
  /// What it may use: blocks in all, and the memory of each.
  int64_t blocks, shared_bytes;

  friend auto operator<=>(const WideLayer&, const WideLayer&) = default;
};

/// How the blocks of cuda/rnn/recurrent_wide.cuh share a layer.
struct Division {
  /// Each block's units, its tiles of 8 sequences, and its warps.
  int64_t slice, batch_tiles, warps;
  /// Of each warp's tiles of weights. The others are in shared memory.
  int64_t tiles_in_registers;
  Grid grid;
};

/// The division that should be fastest, or none if the weights do not fit on the chip.
std::optional<Division> divide_layer(const WideLayer& layer);

}  // namespace mezzo::cuda

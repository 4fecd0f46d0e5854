#pragma once

#include "mezzo/capture/recording.h"

namespace mezzo::capturing {

/// Gives every stand-in its memory: a kept buffer's own, or for a temporary a place in one arena,
/// shared with others whose lifetimes it does not overlap. Returns the size of the arena.
int64_t bind_memory(std::vector<Buffer>& buffers, Device device);

}  // namespace mezzo::capturing

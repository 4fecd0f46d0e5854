#pragma once

#include <optional>

#include "mezzo/core/device.h"

namespace mezzo {

/// The GPU that "cuda" stands for on this thread. At first it is cuda:0.
Device current_gpu();
/// For this thread, and for all that have chosen none of their own.
void set_current_gpu(Device device);
/// For this thread alone; with nothing, it follows the others again. Returns its choice before.
std::optional<Device> choose_gpu_for_thread(std::optional<Device> device);

}  // namespace mezzo

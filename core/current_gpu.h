#pragma once

#include "mezzo/core/device.h"

namespace mezzo {

/// The GPU that "cuda" stands for, in the whole process. At first it is cuda:0.
Device current_gpu();
void set_current_gpu(Device device);

}  // namespace mezzo

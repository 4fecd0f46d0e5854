#pragma once

#include "mezzo/core/primitives/spatial.h"
#include "mezzo/cuda/gpu.h"

namespace mezzo::cuda {}  // namespace mezzo::cuda

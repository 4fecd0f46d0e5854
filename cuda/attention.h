#pragma once

#include "mezzo/core/primitives/attention.h"
#include "mezzo/cuda/gpu.h"

namespace mezzo::cuda {}  // namespace mezzo::cuda

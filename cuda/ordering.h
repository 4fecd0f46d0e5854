#pragma once

#include "mezzo/core/primitives/ordering.h"
#include "mezzo/cuda/gpu.h"

namespace mezzo::cuda {}  // namespace mezzo::cuda

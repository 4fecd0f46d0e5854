#pragma once

#include "mezzo/core/primitives/normalizing.h"
#include "mezzo/cuda/gpu.h"

namespace mezzo::cuda {}  // namespace mezzo::cuda

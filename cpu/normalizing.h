#pragma once

#include "mezzo/core/primitives/normalizing.h"

namespace mezzo::cpu {}  // namespace mezzo::cpu

#pragma once

#include "mezzo/core/primitives/spatial.h"

namespace mezzo::cpu {}  // namespace mezzo::cpu

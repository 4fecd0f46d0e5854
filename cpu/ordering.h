#pragma once

#include "mezzo/core/primitives/ordering.h"

namespace mezzo::cpu {}  // namespace mezzo::cpu

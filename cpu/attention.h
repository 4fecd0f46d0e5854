#pragma once

#include "mezzo/core/primitives/attention.h"

namespace mezzo::cpu {}  // namespace mezzo::cpu

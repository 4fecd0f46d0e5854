#pragma once

#include "mezzo/core/primitives/quantizing.h"

namespace mezzo::cpu {

void run(const prim::NearestCode& search);

}  // namespace mezzo::cpu

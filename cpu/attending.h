#pragma once

#include "mezzo/core/primitives/attending.h"

namespace mezzo::cpu {

void run(const prim::Attention& forward);
void run(const prim::AttentionBackward& backward);

}  // namespace mezzo::cpu

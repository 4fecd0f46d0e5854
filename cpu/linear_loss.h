#pragma once

#include "mezzo/core/primitives/linear_loss.h"

namespace mezzo::cpu {

void run(const prim::LinearLoss& loss);
void run(const prim::LinearLossBackward& backward);

}  // namespace mezzo::cpu

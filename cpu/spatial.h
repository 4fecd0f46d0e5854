#pragma once

#include "mezzo/core/primitives/spatial.h"

namespace mezzo::cpu {

void run(const prim::Resample& resample);
void run(const prim::MaxPool& pool);

}  // namespace mezzo::cpu

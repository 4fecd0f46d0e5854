#pragma once

#include "mezzo/core/primitives/ordering.h"

namespace mezzo::cpu {

void run(const prim::Sort& sort);
void run(const prim::Scan& scan);

}  // namespace mezzo::cpu

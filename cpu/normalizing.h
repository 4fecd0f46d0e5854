#pragma once

#include "mezzo/core/primitives/normalizing.h"
#include "mezzo/cpu/kernels.h"

namespace mezzo::cpu {

inline void run(const prim::RowPasses& passes) {
  for (const prim::Reduce& reduce : passes.reductions) run(reduce);
  for (const prim::Reduce& reduce : passes.column_sums) run(reduce);
  run(passes.map);
}

}  // namespace mezzo::cpu

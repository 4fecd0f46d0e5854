#pragma once

#include "mezzo/core/primitives/map_reduce.h"
#include "mezzo/cpu/kernels.h"

namespace mezzo::cpu {

inline void run(const prim::MapReduce& fused) {
  // The totals come first, as a stored tensor may be an operand too.
  prim::Reduce all = fused.reduce;
  all.outputs.insert(all.outputs.begin(), fused.stored.size(), empty_like(all.outputs[0]));
  run(all);
  if (!fused.stored.empty()) run(prim::Map{all.formula, fused.stored});
  if (!fused.finish.outputs.empty()) run(fused.finish);
}

}  // namespace mezzo::cpu

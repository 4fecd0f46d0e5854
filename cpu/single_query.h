#pragma once

#include "mezzo/core/primitives/single_query.h"
#include "mezzo/cpu/normalizing.h"

namespace mezzo::cpu {

inline void run(const prim::SingleQueryAttention& attention) {
  run(attention.score);
  run(attention.weigh);
  run(attention.blend);
}

}  // namespace mezzo::cpu

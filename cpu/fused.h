#pragma once

#include "mezzo/core/primitives/fused.h"
#include "mezzo/cpu/kernels.h"

namespace mezzo::cpu {

inline void run(const prim::RectifiedMatmul& product) {
  run(static_cast<const prim::Matmul&>(product));
  run(product.rectification());
}

inline void run(const prim::CrossEntropyAndMap& fused) {
  run(fused.loss);
  run(fused.map);
}

}  // namespace mezzo::cpu

#pragma once

#include "mezzo/core/primitives/fused.h"
#include "mezzo/cpu/map_reduce.h"

namespace mezzo::cpu {

inline void run(const prim::RectifiedMatmul& product) {
  run(static_cast<const prim::Matmul&>(product));
  run(product.rectification());
}

inline void run(const prim::MatmulAndMap& fused) {
  run(fused.product);
  fused.with_map([](const auto& map) { run(map); });
}

inline void run(const prim::TallProducts& batch) {
  batch.with_parts([](const auto& part) { run(part); });
}

inline void run(const prim::CrossEntropyAndMap& fused) {
  run(fused.loss);
  run(fused.map);
}

}  // namespace mezzo::cpu

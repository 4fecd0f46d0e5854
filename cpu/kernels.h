#pragma once

#include "mezzo/core/primitives/basic.h"

/// The CPU form of each primitive.
namespace mezzo::cpu {

void run(const prim::Map& map);
void run(const prim::MapEach& each);
void run(const prim::Reduce& reduce);
void run(const prim::Matmul& matmul);
void run(const prim::Gather& gather);
void run(const prim::Scatter& scatter);
void run(const prim::CrossEntropy& loss);

}  // namespace mezzo::cpu

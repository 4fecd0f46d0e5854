#pragma once

#include "mezzo/cuda/jit/launcher.h"
#include "mezzo/lowering/loop.h"

namespace mezzo::cuda {

/// Whether offsets need 64 bits. Dividing by multiplication needs them below 2^31.
bool needs_wide_index(const Loop& loop);
inline const char* index_type(bool wide) { return wide ? "int64" : "int"; }

/// The number of chunks of `lanes` elements in a loop. A chunk never spans two rows.
int64_t count_chunks(const Shape& shape, int lanes);

/// These write the LoopArguments of cuda/jit/loop.cuh: first the sizes, then each slot.
void add_sizes(Arguments& arguments, const Loop& loop, int lanes);
void add_slot(Arguments& arguments, const Operand& operand, const Shape& strides, DType compute);

}  // namespace mezzo::cuda

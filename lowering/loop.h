#pragma once

#include <vector>

#include "mezzo/core/primitives/basic.h"

namespace mezzo {

/// The nest of loops that a kernel runs, with one stride for each slot (an operand or an output)
/// in each dimension. Dimensions are ordered for locality and merged where all slots allow, so that
/// most work becomes one flat loop. The last dimension is the innermost.
struct Loop {
  Shape shape;
  std::vector<Shape> strides;

  int rank() const { return shape.size(); }
  /// The largest distance that any slot moves, or the number of elements if that is larger.
  int64_t largest_offset() const;
};

/// Over `shape` as it is. Slots are the operands, then the outputs.
Loop plain_loop(const Shape& shape, const Formula& formula, const Tensors& outputs);

/// Orders and merges `dims` of a loop, by the first slot that has an opinion, starting at `leader`.
/// The result has at least one dimension.
Loop simplify(const Loop& loop, const Shape& dims, size_t leader);

/// Slots are the operands, then the outputs.
Loop plan_loop(const prim::Map& map);

/// Slots are the indexed tensor (with stride 0 along the lookup), the index, and the other tensor.
Loop plan_loop(const Tensor& indexed, const prim::Lookup& lookup, const Tensor& other);

/// A reduction's loop: the kept dimensions and the reduced ones, each simplified by themselves.
struct ReduceLoop {
  Loop kept, reduced;
  /// Whether neighbouring addresses go to different outputs, as in a sum over rows.
  bool kept_is_inner = false;

  /// Both nests as one, with the inner one last.
  Loop joined() const;
};

/// Slots are the operands, then the outputs.
ReduceLoop plan_loop(const prim::Reduce& reduce);

}  // namespace mezzo

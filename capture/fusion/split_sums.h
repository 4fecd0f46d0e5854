#pragma once

#include "mezzo/capture/graph/step_graph.h"

namespace mezzo::capturing {

/// A reduction over a convolution's result, in two halves. The first is an epilogue that sums each
/// channel in parts. The second adds up those parts, and makes of them what the reduction made.
class SplitSums {
 public:
  /// Nothing if `reader` is no sum.
  static std::optional<SplitSums> of(const Primitive& reader);

  /// In the reader's shape. Its outputs stand only for the shape of its totals.
  const prim::MapReduce& first_half() const { return first_; }
  /// That of the parts.
  DType dtype() const { return shift_ ? kFloat64 : kFloat32; }
  /// `parts` are a region's sums, as the reader's loop sees their first part. They lie `stride`
  /// apart. Nothing if that loop has no dimension to spare for them.
  std::optional<prim::MapReduce> second_half(const Tensors& parts, int64_t count,
                                             int64_t stride) const;

 private:
  explicit SplitSums(const prim::MapReduce& reader) : reader_(reader), first_(reader) {}

  prim::MapReduce reader_, first_;
  /// If the reader sums x - shift and its square: the instruction that gives the shift.
  std::optional<int> shift_;
};

}  // namespace mezzo::capturing

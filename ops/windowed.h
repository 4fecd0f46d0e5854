#pragma once

#include "mezzo/core/primitives/spatial.h"
#include "mezzo/ops/op.h"
#include "mezzo/ops/volumes.h"

namespace mezzo {

/// One call of an op that reads a window of its input for each position of its output. The op sets
/// each axis, and then asks for one result, which goes on the tape. A result is stored
/// channels-last if the input is, and else contiguous.
class Windowed {
 public:
  Windowed(const Op& op, const Tensor& x, int axes);

  const Volumes& volumes() const { return volumes_; }
  /// Axes are those of a volume, from `volumes().first_axis()` on.
  int64_t input_size(int axis) const { return input_.size(axis + 2); }
  void set_axis(int axis, const prim::Window& window, int64_t output_size);

  Tensor resampled(int64_t divisor = 0) const;
  /// The maxima, and if they are asked for, their int64 positions.
  std::pair<Tensor, Tensor> maxima(bool with_positions) const;

 private:
  const char* name_;
  Volumes volumes_;
  Tensor x_, input_;
  Shape output_shape_;
  prim::Windows windows_;
};

}  // namespace mezzo

#pragma once

#include "mezzo/core/primitives/volume.h"
#include "mezzo/core/tensor.h"

namespace mezzo {

/// `values` with an entry for each of `axes`, where a single entry stands for all.
Shape per_axis(std::string_view op, const char* name, const Shape& values, int axes);

/// How the tensors of one call, with 1 to 3 spatial axes and perhaps no batch, are seen as the
/// volumes that primitives take. Nothing here reaches the tape.
class Volumes {
 public:
  /// Checks the rank of `input`, and that no spatial axis is empty.
  Volumes(const char* op, const Tensor& input, int axes);

  Tensor of(const Tensor& x) const;
  /// The inverse of `of`. A weight always has its leading dimension, so it is `batched`.
  Tensor restore(const Tensor& volume, bool batched) const;
  Tensor restore(const Tensor& volume) const { return restore(volume, batched_); }

  /// An option for all three axes. It must be at least `least`, which is also what added axes get.
  Shape option(const char* name, const Shape& values, int64_t least) const;

  /// The first of a volume's axes that the caller's tensors have.
  int first_axis() const { return prim::kVolumeAxes - axes_; }

 private:
  const char* op_;
  int axes_;
  bool batched_;
};

}  // namespace mezzo

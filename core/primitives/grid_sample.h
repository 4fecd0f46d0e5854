#pragma once

#include "mezzo/core/fields.h"

namespace mezzo::prim {

/// Points at which an image or a volume is interpolated, from `taps` pixels along each axis.
struct SampledPoints {
  /// From a point's coordinate, the tap's number, the axis's size and a 1, it gives the pixel's
  /// position, its weight, and that weight's slope. A negative position reads nothing.
  const Program* tap = nullptr;
  int64_t taps = 2;
  /// [batch, channels, 2 or 3 axes]. Neither this nor the grid is empty.
  Tensor input;
  /// [batch, points, axes], with the last axis's coordinate first.
  Tensor grid;

  int axes() const { return input.dim() - 2; }
  DType compute() const { return compute_type(promote_types(input.dtype(), grid.dtype())); }

  void visit(Fields& fields) {
    fields.settings(tap, taps);
    fields.read(input, grid);
  }
};

struct GridSample {
  static constexpr const char* kName = "grid_sample";
  SampledPoints points;
  /// Contiguous [batch, channels, points].
  Tensor out;

  void visit(Fields& fields) {
    points.visit(fields);
    fields.write(out);
  }
};

/// Either gradient may be left out. On a GPU, the input's is summed in no fixed order.
struct GridSampleBackward {
  static constexpr const char* kName = "grid_sample_backward";
  SampledPoints points;
  Tensor grad;
  /// Dense, and in the type that the work computes in. It is added to.
  Tensor input_gradient;
  /// Contiguous.
  Tensor grid_gradient;

  void visit(Fields& fields) {
    points.visit(fields);
    fields.read(grad);
    fields.update(input_gradient);
    fields.write(grid_gradient);
  }
};

using GridSampleFamily = Family<GridSample, GridSampleBackward>;

}  // namespace mezzo::prim

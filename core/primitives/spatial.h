#pragma once

#include "mezzo/core/primitives/basic.h"
#include "mezzo/core/primitives/volume.h"

namespace mezzo::prim {

/// Which positions of the input a position `o` of the output reads, along one axis. The default
/// reads `o` alone.
struct Window {
  enum class Kind : uint8_t {
    /// `size` positions from o stride - padding on, `dilation` apart, less those outside.
    kSliding,
    /// All that overlap the o-th of as many equal parts as the output has positions.
    kAdaptive,
    /// Interpolation from 1, 2 or 4 positions around o scale, with the edges repeated.
    kNearest,
    kLinear,
    kCubic
  };

  Kind kind = Kind::kSliding;
  int64_t size = 1, stride = 1, padding = 0, dilation = 1;
  /// Whether padding counts towards the size by which an average divides.
  bool counts_padding = true;
  double scale = 1;
  /// Whether `scale` relates the centres of the positions, rather than their indices.
  bool centred = false;

  bool interpolates() const { return kind >= Kind::kNearest; }
  void visit(Fields& fields) const {
    fields.settings(kind, size, stride, padding, dilation, counts_padding, scale, centred);
  }
};

using Windows = std::array<Window, kVolumeAxes>;

/// Averages or interpolates over each window. Both volumes have one dtype.
struct Resample {
  static constexpr const char* kName = "resample";
  Windows windows;
  Tensor source, target;
  /// Unless it is 0, this divides each sum in place of the window's size.
  int64_t divisor = 0;
  /// Applies the transposed map: `source` is the output's gradient, and `target` the input's.
  bool backward = false;

  /// What every sum is divided by, or 0 if that varies.
  int64_t common_divisor() const;
  /// Whether it is a plain average of short windows that move one position at a time.
  bool is_small_box() const;
  void visit(Fields& fields) {
    for (const Window& window : windows) window.visit(fields);
    fields.settings(divisor, backward);
    fields.read(source);
    fields.write(target);
  }
};

/// The largest value of each sliding or adaptive window. The first of equals wins, or the last NaN.
struct MaxPool {
  static constexpr const char* kName = "max_pool";
  Windows windows;
  Tensor source, target;
  /// Laid out like the output: each maximum's row-major position in its volume, as int32 or int64;
  /// or as uint8, that in its sliding window of fewer than 256. Optional in the forward pass.
  Tensor positions;
  /// Reads `positions`: `source` is the output's gradient, and `target` the input's.
  bool backward = false;

  void visit(Fields& fields) {
    for (const Window& window : windows) window.visit(fields);
    fields.settings(backward);
    fields.read(source);
    fields.write(target);
    backward ? fields.read(positions) : fields.write(positions);
  }
};

using SpatialFamily = Family<Resample, MaxPool>;

}  // namespace mezzo::prim

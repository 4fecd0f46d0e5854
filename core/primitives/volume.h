#pragma once

/// Work on volumes: tensors of [batch, channels, depth, height, width]. An image or a sequence is a
/// volume whose leading axes have size 1.
namespace mezzo::prim {

inline constexpr int kVolumeAxes = 3;

}  // namespace mezzo::prim

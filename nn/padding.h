#pragma once

#include "mezzo/nn/layer.h"
#include "mezzo/nn/shape_in_braces.h"
#include "mezzo/ops/pad.h"

namespace mezzo::nn {

struct PadOptions {
  /// One amount for all sides, or a pair for each axis from the last one back.
  ShapeInBraces padding;
  /// For constant padding.
  double value = 0;
};

/// What all the padding layers share.
class Padding : public Layer {
 public:
  Tensor forward(const Tensor& input) override {
    return pad(input, options.padding, mode_, options.value);
  }

  PadOptions options;

 protected:
  Padding(int axes, PadMode mode, const PadOptions& given);

 private:
  PadMode mode_;
};

template <int kAxes, PadMode kMode>
class Pad : public Padding {
 public:
  explicit Pad(const PadOptions& options) : Padding(kAxes, kMode, options) {}
};

template <int kAxes>
class ZeroPad : public Pad<kAxes, PadMode::kConstant> {
 public:
  explicit ZeroPad(const PadOptions& options) : Pad<kAxes, PadMode::kConstant>({options.padding}) {}
};

using ZeroPad1d = ZeroPad<1>;
using ZeroPad2d = ZeroPad<2>;
using ZeroPad3d = ZeroPad<3>;
using ConstantPad1d = Pad<1, PadMode::kConstant>;
using ConstantPad2d = Pad<2, PadMode::kConstant>;
using ConstantPad3d = Pad<3, PadMode::kConstant>;
using ReflectionPad1d = Pad<1, PadMode::kReflect>;
using ReflectionPad2d = Pad<2, PadMode::kReflect>;
using ReflectionPad3d = Pad<3, PadMode::kReflect>;
using ReplicationPad1d = Pad<1, PadMode::kReplicate>;
using ReplicationPad2d = Pad<2, PadMode::kReplicate>;
using ReplicationPad3d = Pad<3, PadMode::kReplicate>;

}  // namespace mezzo::nn

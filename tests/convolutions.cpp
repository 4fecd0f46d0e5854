#include "mezzo/tests/convolutions.h"

#include "mezzo/core/channels_last.h"
#include "mezzo/core/dispatch.h"

namespace mezzo::testing {

using prim::Convolution;
using Pass = prim::ConvolutionPass;

Convolution convolution_of(const Shape& input, const Shape& weight,
                           const prim::ConvolutionGeometry& geometry, DType dtype, Device device) {
  Shape output = input.with(1, weight[0]);
  for (int a = 0; a < prim::kVolumeAxes; ++a) {
    const int64_t reach = (weight[a + 2] - 1) * geometry.dilation[a] + 1;
    output[a + 2] = (input[a + 2] + 2 * geometry.padding[a] - reach) / geometry.stride[a] + 1;
  }
  const auto random = [&](const Shape& shape) {
    return channels_last::packed(randn(shape, dtype, device), dtype);
  };
  return {random(input), random(weight), random(output), geometry};
}

Convolution random_convolution(std::mt19937& random, bool dilated, DType dtype, Device device) {
  const auto one_of = [&](const Shape& values) {
    return values[static_cast<int64_t>(random() % values.size())];
  };
  prim::ConvolutionGeometry geometry;
  geometry.groups = one_of({1, 1, 1, 1, 2, 3, 8, 12});
  const Shape widths =
      geometry.groups == 1 ? Shape{1, 2, 3, 4, 6, 8, 16, 18, 40} : Shape{1, 1, 2, 3, 4, 8, 16};
  Shape input{one_of({1, 2, 3}), geometry.groups * one_of(widths)};
  Shape weight{geometry.groups * one_of(widths), input[1] / geometry.groups};
  for (int a = 0; a < prim::kVolumeAxes; ++a) {
    weight.push_back(a == 0 ? one_of({1, 1, 2, 3}) : one_of({1, 2, 3, 3, 4, 5, 7}));
    geometry.stride.push_back(one_of({1, 1, 1, 2, 2, 3}));
    geometry.dilation.push_back(dilated ? one_of({1, 1, 1, 1, 1, 2}) : 1);
    const int64_t reach = (weight.back() - 1) * geometry.dilation[a] + 1;
    geometry.padding.push_back(one_of({0, 1, (reach - 1) / 2, (reach - 1) / 2, reach}));
    const int64_t size = a == 0 ? one_of({1, 2, 5}) : one_of({3, 8, 11, 12, a == 1 ? 9 : 24});
    input.push_back(std::max(size, reach - 2 * geometry.padding[a]));
  }
  return convolution_of(input, weight, geometry, dtype, device);
}

void dispatch_pass(Pass pass, const Convolution& c) {
  if (pass == Pass::kOutput) dispatch(prim::Convolve<Pass::kOutput>{c});
  if (pass == Pass::kInputGradient) dispatch(prim::Convolve<Pass::kInputGradient>{c});
  if (pass == Pass::kWeightGradient) dispatch(prim::Convolve<Pass::kWeightGradient>{c});
}

std::string describe(Pass pass, const Convolution& c) {
  return concat("pass ", static_cast<int>(pass), " of ", c.input.shape(), " by ", c.weight.shape(),
                ", stride ", c.geometry.stride, ", padding ", c.geometry.padding);
}

}  // namespace mezzo::testing

#include "mezzo/ops/pooling.h"

#include "mezzo/ops/convolution.h"
#include "mezzo/ops/reduction.h"
#include "mezzo/ops/windowed.h"

namespace mezzo {
namespace {

using prim::Window;

const std::array kMaxPool = {Op("max_pool1d"), Op("max_pool2d"), Op("max_pool3d")};
const std::array kAvgPool = {Op("avg_pool1d"), Op("avg_pool2d"), Op("avg_pool3d")};
const std::array kAdaptiveMaxPool = {Op("adaptive_max_pool1d"), Op("adaptive_max_pool2d"),
                                     Op("adaptive_max_pool3d")};
const std::array kAdaptiveAvgPool = {Op("adaptive_avg_pool1d"), Op("adaptive_avg_pool2d"),
                                     Op("adaptive_avg_pool3d")};

Windowed sliding(const Op& op, const Tensor& x, int axes, const MaxPoolOptions& options,
                 bool counts_padding = true) {
  op.check_floating(x);
  Windowed call(op, x, axes);
  const Volumes& volumes = call.volumes();
  const bool has_stride = options.stride && !options.stride->empty();
  const Shape sizes = volumes.option("kernel_size", options.kernel_size, 1),
              strides = has_stride ? volumes.option("stride", *options.stride, 1) : sizes,
              paddings = volumes.option("padding", options.padding, 0),
              dilations = volumes.option("dilation", options.dilation, 1);
  for (int a = volumes.first_axis(); a < prim::kVolumeAxes; ++a) {
    const int64_t size = call.input_size(a), stride = strides[a], padding = paddings[a];
    MEZZO_CHECK(padding <= sizes[a] / 2, op.name, ": padding ", options.padding,
                " must be at most half of kernel_size ", options.kernel_size);
    const int64_t room = size + 2 * padding - dilated_span(sizes[a], dilations[a]) +
                         (options.ceil_mode ? stride - 1 : 0);
    // A window may overhang the end, but must not start in the padding there.
    const int64_t count = room < 0 ? 0 : std::min(room, size + padding - 1) / stride + 1;
    call.set_axis(a,
                  {Window::Kind::kSliding, sizes[a], stride, padding, dilations[a], counts_padding},
                  count);
  }
  return call;
}

Windowed adaptive(const Op& op, const Tensor& x, int axes, const AdaptiveSize& sizes) {
  op.check_floating(x);
  Windowed call(op, x, axes);
  MEZZO_CHECK(sizes.size() == 1 || std::ssize(sizes) == axes, op.name,
              ": output_size must be one number, or one for each of ", axes, " axes, but has ",
              sizes.size());
  for (int given = 0; given < axes; ++given) {
    const int a = call.volumes().first_axis() + given;
    const int64_t size = sizes[sizes.size() == 1 ? 0 : given].value_or(call.input_size(a));
    if (size != call.input_size(a)) call.set_axis(a, {Window::Kind::kAdaptive}, size);
  }
  return call;
}

Windowed max_windows(const Tensor& x, int axes, const MaxPoolOptions& options) {
  return sliding(kMaxPool.at(axes - 1), x, axes, options);
}
Windowed max_windows(const Tensor& x, int axes, const AdaptiveSize& sizes) {
  return adaptive(kAdaptiveMaxPool.at(axes - 1), x, axes, sizes);
}

}  // namespace

template <class Options>
std::pair<Tensor, Tensor> MaxPoolFunction<Options>::with_indices(const Tensor& x,
                                                                 const Options& options,
                                                                 bool wanted) const {
  return max_windows(x, axes, options).maxima(wanted);
}
template struct MaxPoolFunction<MaxPoolOptions>;
template struct MaxPoolFunction<AdaptiveSize>;

Tensor AvgPoolFunction::operator()(const Tensor& x, const AvgPoolOptions& options) const {
  const Op& op = kAvgPool.at(axes - 1);
  MEZZO_CHECK(options.divisor_override != 0, op.name, ": divisor_override must not be 0");
  return sliding(op, x, axes,
                 {options.kernel_size, options.stride, options.padding, {1}, options.ceil_mode},
                 options.count_include_pad)
      .resampled(options.divisor_override.value_or(0));
}

Tensor AdaptiveAvgPoolFunction::operator()(const Tensor& x, const AdaptiveSize& output_size) const {
  const Op& op = kAdaptiveAvgPool.at(axes - 1);
  const Windowed call = adaptive(op, x, axes, output_size);
  if (std::ranges::any_of(output_size, [](const auto& size) { return size != 1; }))
    return call.resampled();
  // One window is a reduction, which has more than one thread for each result.
  Shape dims;
  for (int d = -axes; d < 0; ++d) dims.push_back(d);
  return mean(x, dims, true, op.dtype_for(x));
}

}  // namespace mezzo

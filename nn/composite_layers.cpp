#include "mezzo/nn/composite_layers.h"

#include <cmath>

#include "mezzo/ops/ops.h"
#include "mezzo/ops/volumes.h"

namespace mezzo::nn {

Tensor bilinear(const Tensor& a, const Tensor& b, const Tensor& weight, const Tensor& bias) {
  MEZZO_CHECK(weight.dim() == 3 && a.dim() > 0 && a.size(-1) == weight.size(1) &&
                  b.shape() == a.shape().with(a.dim() - 1, weight.size(2)),
              "bilinear: inputs ", a.shape(), " and ", b.shape(), " do not fit the weight ",
              weight.shape());
  const int64_t outputs = weight.size(0), width = weight.size(1);
  const Tensor rows = reshape_for_reading(weight, {outputs * width, weight.size(2)});
  const Tensor halves = unflatten(linear(b, rows), -1, {outputs, width});
  const Tensor y = select(matmul(halves, a.unsqueeze(-1)), -1, 0);
  return bias.defined() ? y + bias.to(y.dtype()) : y;
}

Tensor local_response_norm(const Tensor& x, int64_t size, double alpha, double beta, double k) {
  MEZZO_CHECK_AS(
      ValueError, x.dim() >= 3 && size > 0,
      "local_response_norm: expected [batch, channels, ...] and a positive size, but got ",
      x.shape(), " and ", size);
  if (x.numel() == 0) return x;
  const int64_t positions = x.numel() / (x.size(0) * x.size(1));
  const Tensor squares = reshape_for_reading(square(x), {x.size(0), 1, x.size(1), positions});
  const Tensor means =
      avg_pool2d(pad(squares, {0, 0, size / 2, (size - 1) / 2}), {{size, 1}, Shape{1}});
  return x / pow(reshape_for_reading(means, x.shape()) * alpha + k, beta);
}

Tensor max_unpool(int axes, const Tensor& x, const Tensor& indices,
                  const MaxUnpoolOptions& options) {
  const std::string op = concat("max_unpool", axes, 'd');
  const int leading = x.dim() - axes;
  MEZZO_CHECK((leading == 1 || leading == 2) && indices.shape() == x.shape(), op,
              ": expected maxima with ", axes, " spatial axes and their indices, but got ",
              x.shape(), " and ", indices.shape());
  const Shape kernel = per_axis(op, "kernel_size", options.kernel_size, axes),
              stride = per_axis(op, "stride", options.stride.value_or(kernel), axes),
              padding = per_axis(op, "padding", options.padding, axes);
  Shape shape = x.shape();
  for (int a = 0; a < axes; ++a) {
    int64_t& size = shape[leading + a];
    size = transposed_size(size, kernel[a], stride[a], padding[a]);
    if (!options.output_size) continue;
    const Shape& given = *options.output_size;
    const int64_t wanted = given.size() >= axes ? given[given.size() - axes + a] : -1;
    MEZZO_CHECK_AS(ValueError, wanted >= 0 && std::abs(wanted - size) < stride[a], op, ": axis ", a,
                   " of output_size must be within ", stride[a] - 1, " of ", size,
                   ", but output_size is ", given);
    size = wanted;
  }
  const Tensor blank = flatten(zeros(shape, x.dtype(), x.device()), leading);
  return scatter_(blank, -1, flatten(indices, leading), flatten(x, leading)).view(shape);
}

}  // namespace mezzo::nn

#include "mezzo/ops/patches.h"

#include "mezzo/autograd/aliasing.h"
#include "mezzo/autograd/higher_order.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/convolution.h"
#include "mezzo/ops/keeping_op.h"
#include "mezzo/ops/view.h"
#include "mezzo/ops/volumes.h"

namespace mezzo {
namespace {

const KeepingOp kIm2col("im2col"), kCol2im("col2im");

/// Where the patches of a batch of images lie. Its two directions are each other's transposes.
struct Patches {
  Patches(const char* op, const Shape& images, const PatchOptions& options)
      : images(images), padded(images), padding(per_axis(op, "padding", options.padding, 2)) {
    const Shape kernel = per_axis(op, "kernel_size", options.kernel_size, 2),
                dilation = per_axis(op, "dilation", options.dilation, 2),
                stride = per_axis(op, "stride", options.stride, 2);
    constexpr int64_t kMost = std::numeric_limits<int32_t>::max();
    Shape counts = kernel;
    for (const int a : {0, 1}) {
      MEZZO_CHECK(std::min({kernel[a], dilation[a], stride[a], padding[a] + 1}) > 0 &&
                      std::max({kernel[a], dilation[a], stride[a], padding[a]}) < kMost,
                  op, ": kernel_size ", kernel, ", dilation ", dilation, " and stride ", stride,
                  " must be positive, padding ", padding, " not negative, and all below 2^31");
      padded[a + 2] += 2 * padding[a];
      const int64_t room = padded[a + 2] - dilated_span(kernel[a], dilation[a]);
      MEZZO_CHECK(room >= 0 && images[a + 2] > 0, op, ": images ", images, " with padding ",
                  padding, " are smaller than a patch of ", kernel, " with dilation ", dilation);
      counts[a] = room / stride[a] + 1;
    }
    const Shape steps = contiguous_strides(padded);
    windows = {
        {images[0], images[1], kernel[0], kernel[1], counts[0], counts[1]},
        {steps[0], steps[1], steps[2] * dilation[0], dilation[1], steps[2] * stride[0], stride[1]}};
    columns = {images[0], images[1] * kernel.numel(), counts.numel()};
  }

  Tensor inside(const Tensor& canvas) const {
    return views::slice(views::slice(canvas, 2, padding[0], images[2]), 3, padding[1], images[3]);
  }
  Tensor cut(const Tensor& x) const {
    const Tensor canvas = empty(padded, x.dtype(), x.device()),
                 result = empty(windows.shape, x.dtype(), x.device());
    if (padded != images) fill(canvas, 0);
    copy(inside(canvas), x);
    copy(result, canvas.alias(windows));
    return views::reshape(result, columns);
  }
  Tensor add_up(const Tensor& x) const {
    const Tensor canvas = filled(padded, 0, x.dtype(), x.device());
    autograd::spread_into(canvas.alias(windows), views::reshape(x, windows.shape));
    return packed(inside(canvas));
  }
  Tensor recorded(const Op& op, const Tensor& x) const {
    const auto apply = [self = *this](bool cuts) {
      return [self, cuts](const Tensor& from) { return cuts ? self.cut(from) : self.add_up(from); };
    };
    const bool cuts = &op == &kIm2col;
    return record(op.name, apply(cuts)(x), {x},
                  autograd::linear_backward(apply(!cuts), apply(cuts)));
  }

  Shape images, padded, padding, columns;
  /// In contiguous padded images.
  Layout windows;
};

}  // namespace

Tensor im2col(const Tensor& x, const PatchOptions& options) {
  if (x.dim() == 3) return squeeze(im2col(unsqueeze(x, 0), options), Shape{0});
  MEZZO_CHECK(x.dim() == 4, "unfold: expected an image or a batch of them, but got shape ",
              x.shape());
  return Patches("unfold", x.shape(), options).recorded(kIm2col, x);
}

Tensor col2im(const Tensor& patches, const Shape& output_size, const PatchOptions& options) {
  if (patches.dim() == 2)
    return squeeze(col2im(unsqueeze(patches, 0), output_size, options), Shape{0});
  const Shape size = per_axis("fold", "output_size", output_size, 2);
  const int64_t taps =
      std::max<int64_t>(per_axis("fold", "kernel_size", options.kernel_size, 2).numel(), 1);
  MEZZO_CHECK(patches.dim() == 3, "fold: expected [batch, values, patches], but got shape ",
              patches.shape());
  const Patches places("fold", {patches.size(0), patches.size(1) / taps, size[0], size[1]},
                       options);
  MEZZO_CHECK(patches.shape() == places.columns, "fold: these options need patches ",
              places.columns, ", but got ", patches.shape());
  return places.recorded(kCol2im, patches);
}

}  // namespace mezzo

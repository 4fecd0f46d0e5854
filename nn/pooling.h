#pragma once

#include "mezzo/nn/layer.h"
#include "mezzo/ops/pooling.h"

namespace mezzo::nn {

/// `forward` gives the maxima alone.
template <int kAxes>
class MaxPool : public Layer {
 public:
  explicit MaxPool(const MaxPoolOptions& given) : options(given) {
    if (!options.stride) options.stride = options.kernel_size;
  }
  explicit MaxPool(int64_t kernel_size, std::optional<int64_t> stride = {}, int64_t padding = 0)
      : MaxPool(MaxPoolOptions{kernel_size, stride, padding}) {}
  template <std::integral Number>
  explicit MaxPool(std::initializer_list<Number> kernel_size)
      : MaxPool(MaxPoolOptions{Shape(kernel_size.begin(), kernel_size.end())}) {}

  Tensor forward(const Tensor& input) override { return kFunction(input, options); }
  std::pair<Tensor, Tensor> forward_with_indices(const Tensor& input) const {
    return kFunction.with_indices(input, options);
  }

  MaxPoolOptions options;

 private:
  static constexpr MaxPoolFunction<MaxPoolOptions> kFunction{kAxes};
};

template <int kAxes>
class AvgPool : public Layer {
 public:
  explicit AvgPool(const AvgPoolOptions& given) : options(given) {
    if (!options.stride) options.stride = options.kernel_size;
  }
  explicit AvgPool(int64_t kernel_size, std::optional<int64_t> stride = {}, int64_t padding = 0)
      : AvgPool(AvgPoolOptions{kernel_size, stride, padding}) {}
  template <std::integral Number>
  explicit AvgPool(std::initializer_list<Number> kernel_size)
      : AvgPool(AvgPoolOptions{Shape(kernel_size.begin(), kernel_size.end())}) {}

  Tensor forward(const Tensor& input) override { return AvgPoolFunction{kAxes}(input, options); }

  AvgPoolOptions options;
};

struct AdaptiveMaxPoolOptions {
  AdaptiveSize output_size;
  bool return_indices = false;
};

/// Treats indices as MaxPool does.
template <int kAxes>
class AdaptiveMaxPool : public Layer {
 public:
  explicit AdaptiveMaxPool(AdaptiveMaxPoolOptions options) : options(std::move(options)) {}
  explicit AdaptiveMaxPool(int64_t output_size) : options{{output_size}} {}
  template <std::integral Number>
  explicit AdaptiveMaxPool(std::initializer_list<Number> output_size)
      : options{AdaptiveSize(output_size.begin(), output_size.end())} {}

  Tensor forward(const Tensor& input) override { return kFunction(input, options.output_size); }
  std::pair<Tensor, Tensor> forward_with_indices(const Tensor& input) const {
    return kFunction.with_indices(input, options.output_size);
  }

  AdaptiveMaxPoolOptions options;

 private:
  static constexpr MaxPoolFunction<AdaptiveSize> kFunction{kAxes};
};

struct AdaptiveAvgPoolOptions {
  AdaptiveSize output_size;
};

template <int kAxes>
class AdaptiveAvgPool : public Layer {
 public:
  explicit AdaptiveAvgPool(AdaptiveAvgPoolOptions options) : options(std::move(options)) {}
  explicit AdaptiveAvgPool(int64_t output_size) : options{{output_size}} {}
  template <std::integral Number>
  explicit AdaptiveAvgPool(std::initializer_list<Number> output_size)
      : options{AdaptiveSize(output_size.begin(), output_size.end())} {}

  Tensor forward(const Tensor& input) override {
    return AdaptiveAvgPoolFunction{kAxes}(input, options.output_size);
  }

  AdaptiveAvgPoolOptions options;
};

using MaxPool1d = MaxPool<1>;
using MaxPool2d = MaxPool<2>;
using MaxPool3d = MaxPool<3>;
using AvgPool1d = AvgPool<1>;
using AvgPool2d = AvgPool<2>;
using AvgPool3d = AvgPool<3>;
using AdaptiveMaxPool1d = AdaptiveMaxPool<1>;
using AdaptiveMaxPool2d = AdaptiveMaxPool<2>;
using AdaptiveMaxPool3d = AdaptiveMaxPool<3>;
using AdaptiveAvgPool1d = AdaptiveAvgPool<1>;
using AdaptiveAvgPool2d = AdaptiveAvgPool<2>;
using AdaptiveAvgPool3d = AdaptiveAvgPool<3>;

}  // namespace mezzo::nn

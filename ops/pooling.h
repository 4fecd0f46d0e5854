#pragma once

#include "mezzo/core/tensor.h"

/// In all options, a Shape has an entry for each spatial axis, or one for all. An input is
/// [batch, channels, ...] or [channels, ...].
namespace mezzo {

struct MaxPoolOptions {
  Shape kernel_size;
  /// By default the kernel's size.
  std::optional<Shape> stride;
  Shape padding = {0}, dilation = {1};
  bool ceil_mode = false;
};

struct AvgPoolOptions {
  Shape kernel_size;
  /// By default the kernel's size.
  std::optional<Shape> stride;
  Shape padding = {0};
  bool ceil_mode = false, count_include_pad = true;
  std::optional<int64_t> divisor_override;
};

/// An entry for each spatial axis, or one for all. An absent one keeps the input's size.
using AdaptiveSize = std::vector<std::optional<int64_t>>;

/// Indices are row-major positions among the input's spatial axes.
template <class Options>
struct MaxPoolFunction {
  Tensor operator()(const Tensor& x, const Options& options) const {
    return with_indices(x, options, false).first;
  }
  /// The kernel's size; for an adaptive pool, the output's.
  Tensor operator()(const Tensor& x, std::integral auto size) const {
    return (*this)(x, Options{{size}});
  }
  template <std::integral Number>
  Tensor operator()(const Tensor& x, std::initializer_list<Number> sizes) const
    requires std::same_as<Options, MaxPoolOptions>
  {
    return (*this)(x, Options{Shape(sizes.begin(), sizes.end())});
  }
  Tensor operator()(const Tensor& x, const Shape& kernel_size, const Shape& stride,
                    const Shape& padding = 0) const
    requires std::same_as<Options, MaxPoolOptions>
  {
    return (*this)(x, Options{kernel_size, stride, padding});
  }
  std::pair<Tensor, Tensor> with_indices(const Tensor& x, const Options& options,
                                         bool wanted = true) const;
  int axes;
};

struct AvgPoolFunction {
  Tensor operator()(const Tensor& x, const AvgPoolOptions& options) const;
  Tensor operator()(const Tensor& x, std::integral auto kernel_size) const {
    return (*this)(x, AvgPoolOptions{kernel_size});
  }
  template <std::integral Number>
  Tensor operator()(const Tensor& x, std::initializer_list<Number> kernel_size) const {
    return (*this)(x, AvgPoolOptions{Shape(kernel_size.begin(), kernel_size.end())});
  }
  Tensor operator()(const Tensor& x, const Shape& kernel_size, const Shape& stride,
                    const Shape& padding = 0) const {
    return (*this)(x, AvgPoolOptions{kernel_size, stride, padding});
  }
  int axes;
};

struct AdaptiveAvgPoolFunction {
  Tensor operator()(const Tensor& x, const AdaptiveSize& output_size) const;
  Tensor operator()(const Tensor& x, std::integral auto size) const {
    return (*this)(x, AdaptiveSize(1, size));
  }
  int axes;
};

inline constexpr MaxPoolFunction<MaxPoolOptions> max_pool1d{1}, max_pool2d{2}, max_pool3d{3};
inline constexpr AvgPoolFunction avg_pool1d{1}, avg_pool2d{2}, avg_pool3d{3};
inline constexpr MaxPoolFunction<AdaptiveSize> adaptive_max_pool1d{1}, adaptive_max_pool2d{2},
    adaptive_max_pool3d{3};
inline constexpr AdaptiveAvgPoolFunction adaptive_avg_pool1d{1}, adaptive_avg_pool2d{2},
    adaptive_avg_pool3d{3};

}  // namespace mezzo

#pragma once

#include "mezzo/core/tensor.h"

/// In all options, a Shape has an entry for each spatial axis, or one for all. An input is
/// [batch, channels, ...] or [channels, ...]. Results are stored channels-last.
namespace mezzo {

/// Zeros at both ends of each axis.
struct ConvPadding {
  ConvPadding(const Shape& sizes = {0}) : sizes(sizes) {}
  ConvPadding(std::initializer_list<int64_t> sizes) : sizes(sizes) {}
  template <std::integral Number>
  ConvPadding(Number size) : sizes(size) {}
  ConvPadding(const char* name) : ConvPadding(named(name)) {}
  /// "valid" for none, or "same" for as much as keeps the input's size.
  static ConvPadding named(std::string_view name);

  /// The padding before and after an axis, for a kernel that spans `span` positions of it.
  std::pair<int64_t, int64_t> around(int axis, int64_t span) const;

  Shape sizes;
  bool same = false;
};

struct ConvFunction {
  struct Options {
    Shape stride = {1};
    ConvPadding padding;
    Shape dilation = {1};
    int64_t groups = 1;
  };
  /// `weight` is [out channels, in channels / groups, ...].
  Tensor operator()(const Tensor& x, const Tensor& weight, const Tensor& bias,
                    const Options& options) const;
  Tensor operator()(const Tensor& x, const Tensor& weight, const Tensor& bias = {}) const;
  template <std::integral Number>
  Tensor operator()(const Tensor& x, const Tensor& weight, const Tensor& bias,
                    std::initializer_list<Number> stride) const {
    return (*this)(x, weight, bias, Options{Shape(stride.begin(), stride.end())});
  }
  Tensor operator()(const Tensor& x, const Tensor& weight, const Tensor& bias, const Shape& stride,
                    const ConvPadding& padding, const Shape& dilation = 1,
                    int64_t groups = 1) const {
    return (*this)(x, weight, bias, Options{stride, padding, dilation, groups});
  }

  int axes;
};

struct ConvTransposeFunction {
  struct Options {
    Shape stride = {1}, padding = {0}, output_padding = {0};
    int64_t groups = 1;
    Shape dilation = {1};
  };
  /// `weight` is [in channels, out channels / groups, ...].
  Tensor operator()(const Tensor& x, const Tensor& weight, const Tensor& bias,
                    const Options& options) const;
  Tensor operator()(const Tensor& x, const Tensor& weight, const Tensor& bias = {}) const;
  template <std::integral Number>
  Tensor operator()(const Tensor& x, const Tensor& weight, const Tensor& bias,
                    std::initializer_list<Number> stride) const {
    return (*this)(x, weight, bias, Options{Shape(stride.begin(), stride.end())});
  }

  int axes;
};

/// An uninitialised weight. It is nominally contiguous, but stored in the order that kernels read.
Tensor empty_convolution_weight(const Shape& shape, DType dtype = kFloat32, Device device = kCPU);

inline constexpr ConvFunction conv1d{1}, conv2d{2}, conv3d{3};
inline constexpr ConvTransposeFunction conv_transpose1d{1}, conv_transpose2d{2},
    conv_transpose3d{3};

/// The size of an axis after a transposed convolution, before any output padding.
constexpr int64_t transposed_size(int64_t size, int64_t span, int64_t stride, int64_t padding) {
  return (size - 1) * stride - 2 * padding + span;
}
/// The number of positions from a window's first tap to its last.
constexpr int64_t dilated_span(int64_t size, int64_t dilation) { return (size - 1) * dilation + 1; }

}  // namespace mezzo

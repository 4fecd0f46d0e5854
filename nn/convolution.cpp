#include "mezzo/nn/convolution.h"

#include "mezzo/nn/init.h"
#include "mezzo/ops/pad.h"
#include "mezzo/ops/volumes.h"

namespace mezzo::nn {
namespace {

std::string layer_name(int axes, bool transposed) {
  return concat(transposed ? "ConvTranspose" : "Conv", axes, 'd');
}

Tensor empty_weight(const ConvOptions& options, bool transposed) {
  Shape shape = options.kernel_size;
  shape.insert(0, (transposed ? options.out_channels : options.in_channels) / options.groups);
  shape.insert(0, transposed ? options.in_channels : options.out_channels);
  return empty_convolution_weight(shape);
}

ConvTransposeFunction::Options transposed_options(const ConvOptions& options,
                                                  const Shape& output_padding) {
  return {options.stride, options.padding.sizes, output_padding, options.groups, options.dilation};
}

}  // namespace

ConvOptions checked_conv_options(ConvOptions options, int axes, bool transposed) {
  const std::string name = layer_name(axes, transposed);
  options.kernel_size = per_axis(name, "kernel_size", options.kernel_size, axes);
  options.stride = per_axis(name, "stride", options.stride, axes);
  options.padding.sizes = per_axis(name, "padding", options.padding.sizes, axes);
  options.dilation = per_axis(name, "dilation", options.dilation, axes);
  options.output_padding = per_axis(name, "output_padding", options.output_padding, axes);

  const int64_t groups = options.groups;
  MEZZO_CHECK_AS(
      ValueError,
      groups > 0 && options.in_channels % groups == 0 && options.out_channels % groups == 0, name,
      ": ", groups, " groups must divide both in_channels ", options.in_channels,
      " and out_channels ", options.out_channels);
  MEZZO_CHECK_AS(ValueError,
                 !options.padding.same || (!transposed && options.stride == Shape::filled(axes, 1)),
                 name, ": padding 'same' is for plain convolutions with a stride of 1");
  MEZZO_CHECK_AS(ValueError, transposed || options.output_padding == Shape::filled(axes, 0), name,
                 ": output_padding is for transposed convolutions");
  const std::string& mode = options.padding_mode;
  const bool copies_border = mode == "reflect" || mode == "replicate" || mode == "circular";
  MEZZO_CHECK_AS(ValueError, mode == "zeros" || (copies_border && !transposed), name,
                 ": the padding_mode '", mode, "' is not supported");
  return options;
}

Shape border_padding(const ConvOptions& options) {
  Shape amounts;
  for (int a = options.kernel_size.size() - 1; a >= 0; --a) {
    const auto [before, after] =
        options.padding.around(a, dilated_span(options.kernel_size[a], options.dilation[a]));
    amounts.push_back(before);
    amounts.push_back(after);
  }
  return amounts;
}

Shape output_padding_for(const ConvOptions& options, const Shape& input, const Shape& output_size) {
  const int axes = options.kernel_size.size();
  const std::string name = layer_name(axes, true);
  MEZZO_CHECK_AS(
      ValueError,
      input.size() > axes && (output_size.size() == axes || output_size.size() == input.size()),
      name, ": output_size ", output_size, " does not fit input ", input);
  Shape extra;
  for (int a = 0; a < axes; ++a) {
    const int64_t least = transposed_size(input[input.size() - axes + a],
                                          dilated_span(options.kernel_size[a], options.dilation[a]),
                                          options.stride[a], options.padding.sizes[a]);
    extra.push_back(output_size[output_size.size() - axes + a] - least);
    MEZZO_CHECK_AS(ValueError, extra[a] >= 0 && extra[a] < options.stride[a], name, ": for input ",
                   input, " axis ", a, " of output_size must be from ", least, " to ",
                   least + options.stride[a] - 1, ", but output_size is ", output_size);
  }
  return extra;
}

Convolution::Convolution(int axes, bool transposed, const ConvOptions& options)
    : axes(axes),
      transposed(transposed),
      options(checked_conv_options(options, axes, transposed)),
      weight(register_parameter("weight", empty_weight(this->options, transposed))),
      bias(register_parameter("bias", options.bias ? empty({options.out_channels}) : Tensor())) {
  reset_parameters();
}

void Convolution::reset_parameters() { init::affine_layer_(weight, bias); }

Tensor Convolution::convolve(const Tensor& input, const Tensor& kernel, const Tensor& shift) const
    try {
  if (transposed) {
    return ConvTransposeFunction{axes}(input, kernel, shift,
                                       transposed_options(options, options.output_padding));
  }
  ConvFunction::Options plain{options.stride, options.padding, options.dilation, options.groups};
  if (options.padding_mode == "zeros") return ConvFunction{axes}(input, kernel, shift, plain);

  const Shape amounts = border_padding(checked_conv_options(options, axes, transposed));
  plain.padding = {0};
  return ConvFunction{axes}(pad(input, amounts, parse_pad_mode(options.padding_mode)), kernel,
                            shift, plain);
} catch (Error& error) {
  add_path_to(error);
  throw;
}

Tensor Convolution::forward_to_size(const Tensor& input, const Shape& output_size) const {
  MEZZO_CHECK(transposed, layer_name(axes, transposed),
              ": output_size is for transposed convolutions");
  const ConvOptions all = checked_conv_options(options, axes, transposed);
  const Shape extra = output_padding_for(all, input.shape(), output_size);
  return ConvTransposeFunction{axes}(input, weight, bias, transposed_options(all, extra));
}

}  // namespace mezzo::nn

#include "mezzo/nn/convolution.h"

#include "mezzo/python/bindings/per_axis.h"

template <>
struct pybind11::detail::type_caster<mezzo::ConvPadding> {
  PYBIND11_TYPE_CASTER(mezzo::ConvPadding, const_name("int | collections.abc.Sequence[int] | str"));

  bool load(handle source, bool /*convert*/) {
    if (!isinstance<str>(source)) return mezzo::python::load_shape(source, value.sizes);
    value = mezzo::ConvPadding::named(source.cast<std::string>());
    return true;
  }
  static handle cast(const mezzo::ConvPadding& padding, return_value_policy /*policy*/,
                     handle /*parent*/) {
    if (padding.same) return str("same").release();
    return mezzo::python::to_python(padding.sizes).release();
  }
};

namespace mezzo::python {
namespace {

/// The rules of the layers in mezzo/nn/modules/conv.py.
void bind_convolution_rules(py::module_& scope) {
  scope.def("empty_convolution_weight", [](const Shape& shape, std::optional<Device> device,
                                           std::optional<DType> dtype) {
    return empty_convolution_weight(shape, dtype.value_or(default_dtype()), device.value_or(kCPU));
  });
  scope.def("checked_border_padding", [](bool transposed, int64_t inputs, int64_t outputs,
                                         const Shape& kernel, const Shape& stride,
                                         const ConvPadding& padding, const Shape& dilation,
                                         const Shape& output_padding, int64_t groups,
                                         const std::string& mode) {
    return nn::border_padding(nn::checked_conv_options(
        {inputs, outputs, kernel, stride, padding, dilation, groups, true, mode, output_padding},
        kernel.size(), transposed));
  });
  scope.def("output_padding_for",
            [](const Shape& input, const Shape& output_size, int axes, const Shape& kernel,
               const Shape& stride, const Shape& padding, const Shape& dilation) {
              return nn::output_padding_for(
                  nn::checked_conv_options({0, 0, kernel, stride, padding, dilation}, axes, true),
                  input, output_size);
            });
}

void bind_convolution_functions(Scopes& scopes, int axes) {
  scopes.nn_function(
      name_with_axes("conv", axes),
      [axes](const Tensor& x, const Tensor& weight, const OptionalTensor& bias, const Shape& stride,
             const ConvPadding& padding, const Shape& dilation, int64_t groups) {
        return ConvFunction{axes}(x, weight, or_undefined(bias),
                                  {stride, padding, dilation, groups});
      },
      "input"_a, "weight"_a, "bias"_a = py::none(), "stride"_a = 1, "padding"_a = 0,
      "dilation"_a = 1, "groups"_a = 1, "Convolves with filters of [out, in / groups, ...].");
  scopes.nn_function(
      name_with_axes("conv_transpose", axes),
      [axes](const Tensor& x, const Tensor& weight, const OptionalTensor& bias, const Shape& stride,
             const Shape& padding, const Shape& output_padding, int64_t groups,
             const Shape& dilation) {
        return ConvTransposeFunction{axes}(x, weight, or_undefined(bias),
                                           {stride, padding, output_padding, groups, dilation});
      },
      "input"_a, "weight"_a, "bias"_a = py::none(), "stride"_a = 1, "padding"_a = 0,
      "output_padding"_a = 0, "groups"_a = 1, "dilation"_a = 1,
      "Applies the transpose of a convolution, with filters of [in, out / groups, ...].");
}

const Binding kConvolutionBinding([](Scopes& scopes) {
  bind_convolution_rules(scopes.nn);
  for (int axes : {1, 2, 3}) bind_convolution_functions(scopes, axes);
});

}  // namespace
}  // namespace mezzo::python

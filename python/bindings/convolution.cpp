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

using nn::Convolution;
using nn::ConvOptions;

std::vector<Field> fields_of(bool transposed) {
  const auto tuple = [](Field sizes) { return per_axis(std::move(sizes), Single::kAsTuple); };
  std::vector<Field> fields = {required("in_channels", &ConvOptions::in_channels),
                               required("out_channels", &ConvOptions::out_channels),
                               tuple(required("kernel_size", &ConvOptions::kernel_size)),
                               tuple(field("stride", &ConvOptions::stride)),
                               tuple(field("padding", &ConvOptions::padding))};
  const Field dilation = tuple(field("dilation", &ConvOptions::dilation));
  fields.push_back(transposed ? tuple(field("output_padding", &ConvOptions::output_padding))
                              : dilation);
  fields.push_back(field("groups", &ConvOptions::groups));
  fields.push_back(field("bias", &ConvOptions::bias));
  if (transposed) fields.push_back(dilation);
  fields.push_back(field("padding_mode", &ConvOptions::padding_mode));
  return fields;
}

Tensor transposed_forward(Convolution& self, const Tensor& x, const std::optional<Shape>& size) {
  return size ? self.forward_to_size(x, *size) : self.forward(x);
}

template <int kAxes>
void bind_convolution_layers(Scopes& scopes) {
  bind_module<nn::Conv<kAxes, false>, Convolution>(scopes.nn, name_with_axes("Conv", kAxes),
                                                   "A convolution with learnt filters.",
                                                   fields_of(false));
  bind_module<nn::Conv<kAxes, true>, Convolution>(
      scopes.nn, name_with_axes("ConvTranspose", kAxes),
      "The transpose of a convolution, which upsamples by its stride.", fields_of(true))
      .def("forward", &transposed_forward, "input"_a, "output_size"_a = py::none());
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
  py::class_<Convolution, nn::Layer, std::shared_ptr<Convolution>>(
      scopes.root, "Convolution", "What all the convolution layers share.")
      .def("reset_parameters", &Convolution::reset_parameters)
      .def_readonly("transposed", &Convolution::transposed)
      .def(
          "_conv_forward",
          [](const Convolution& self, const Tensor& x, const Tensor& weight,
             const OptionalTensor& bias) { return self.convolve(x, weight, or_undefined(bias)); },
          "input"_a, "weight"_a, "bias"_a);
  bind_convolution_layers<1>(scopes);
  bind_convolution_layers<2>(scopes);
  bind_convolution_layers<3>(scopes);
  for (int axes : {1, 2, 3}) bind_convolution_functions(scopes, axes);
});

}  // namespace
}  // namespace mezzo::python

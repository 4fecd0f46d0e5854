#include "mezzo/nn/activation.h"

#include "mezzo/python/bindings/module_class.h"

namespace mezzo::python {
namespace {

using namespace mezzo::nn;

/// The names of an activation's layer and function, and their docstring.
struct Names {
  const char *layer, *function, *doc;
};

template <Tensor (*kFunction)(const Tensor&)>
void bind_plain(Scopes& scopes, const Names& names) {
  bind_module<PlainActivation<kFunction>>(scopes.nn, names.layer, names.doc, {});
  scopes.nn_function(names.function, kFunction, "input"_a, names.doc);
}

template <Tensor (*kFunction)(const Tensor&, bool)>
void bind_inplace(Scopes& scopes, const Names& names) {
  bind_module<InplaceActivation<kFunction>>(scopes.nn, names.layer, names.doc,
                                            {field("inplace", &InplaceOptions::inplace)});
  scopes.nn_function(names.function, kFunction, "input"_a, "inplace"_a = false, names.doc);
}

template <class M, class Function, class... Arguments>
auto bind_with(Scopes& scopes, const Names& names, std::vector<Field> fields, Function function,
               const Arguments&... arguments) {
  scopes.nn_function(names.function, function, "input"_a, arguments..., names.doc);
  return bind_module<M>(scopes.nn, names.layer, names.doc, std::move(fields));
}

template <class M>
void bind_softmax(Scopes& scopes, const Names& names, decltype(&softmax) function) {
  const auto dtype = "dtype"_a = py::none();
  scopes.function_and_method(names.function, function, "dim"_a, dtype, names.doc);
  bind_with<M>(
      scopes, names, {field("dim", &SoftmaxOptions::dim)},
      [function](const Tensor& x, std::optional<int64_t> dim, std::optional<DType> type) {
        return function(x, softmax_dim(x, dim), type);
      },
      "dim"_a = py::none(), py::kw_only(), dtype);
}

const Binding kActivationBinding([](Scopes& scopes) {
  bind_plain<sigmoid>(scopes, {"Sigmoid", "sigmoid", "1 / (1 + exp(-x))."});
  bind_plain<logsigmoid>(scopes,
                         {"LogSigmoid", "logsigmoid", "log(sigmoid(x)), without overflow."});
  bind_plain<tanh>(scopes, {"Tanh", "tanh", "The hyperbolic tangent."});
  bind_plain<softsign>(scopes, {"Softsign", "softsign", "x / (1 + abs(x))."});

  bind_inplace<relu>(scopes, {"ReLU", "relu", "max(x, 0)."});
  scopes.nn_function("relu_", &relu_, "input"_a, "max(x, 0), in place.");
  bind_inplace<relu6>(scopes, {"ReLU6", "relu6", "Clamps to the range from 0 to 6."});
  bind_inplace<selu>(scopes, {"SELU", "selu", "The self-normalising form of elu."});
  bind_inplace<silu>(scopes, {"SiLU", "silu", "x * sigmoid(x)."});
  bind_inplace<mish>(scopes, {"Mish", "mish", "x * tanh(softplus(x))."});
  bind_inplace<hardsigmoid>(scopes, {"Hardsigmoid", "hardsigmoid", "relu6(x + 3) / 6."});
  bind_inplace<hardswish>(scopes, {"Hardswish", "hardswish", "x * hardsigmoid(x)."});

  const auto inplace = "inplace"_a = false;
  bind_with<LeakyReLU>(scopes, {"LeakyReLU", "leaky_relu", "Scales negative values by a slope."},
                       {field("negative_slope", &LeakyReLUOptions::negative_slope),
                        field("inplace", &LeakyReLUOptions::inplace)},
                       &leaky_relu, "negative_slope"_a = 0.01, inplace);
  bind_with<PReLU>(
      scopes, {"PReLU", "prelu", "Scales negative values by learned slopes."},
      {field("num_parameters", &PReLUOptions::num_parameters), field("init", &PReLUOptions::init)},
      &prelu, "weight"_a)
      .def("reset_parameters", &PReLU::reset_parameters);
  const std::vector exponential{field("alpha", &ELUOptions::alpha),
                                field("inplace", &ELUOptions::inplace)};
  bind_with<ELU>(scopes, {"ELU", "elu", "x, or alpha * expm1(x) below 0."}, exponential, &elu,
                 "alpha"_a = 1.0, inplace);
  bind_with<CELU>(scopes, {"CELU", "celu", "x, or alpha * expm1(x / alpha) below 0."}, exponential,
                  &celu, "alpha"_a = 1.0, inplace);
  bind_with<GELU>(scopes, {"GELU", "gelu", "x times the normal distribution function of x."},
                  {field("approximate", &GELUOptions::approximate)}, &gelu,
                  "approximate"_a = "none");
  bind_with<Softplus>(
      scopes, {"Softplus", "softplus", "log(1 + exp(beta * x)) / beta."},
      {field("beta", &SoftplusOptions::beta), field("threshold", &SoftplusOptions::threshold)},
      &softplus, "beta"_a = 1.0, "threshold"_a = 20.0);
  bind_with<Hardtanh>(
      scopes, {"Hardtanh", "hardtanh", "Clamps to a range."},
      {field("min_val", &HardtanhOptions::min_val), field("max_val", &HardtanhOptions::max_val),
       field("inplace", &HardtanhOptions::inplace)},
      &hardtanh, "min_val"_a = -1.0, "max_val"_a = 1.0, inplace);
  bind_with<GLU>(scopes, {"GLU", "glu", "One half of a dimension times the sigmoid of the other."},
                 {field("dim", &GLUOptions::dim)}, &glu, "dim"_a = -1);

  bind_softmax<Softmax>(
      scopes, {"Softmax", "softmax", "Exponentials that sum to 1 along a dimension."}, &softmax);
  bind_softmax<LogSoftmax>(
      scopes, {"LogSoftmax", "log_softmax", "The logarithm of softmax, without loss of digits."},
      &log_softmax);
});

}  // namespace
}  // namespace mezzo::python

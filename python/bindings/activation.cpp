#include "mezzo/nn/activation.h"

#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {
namespace {

void bind_softmax(Scopes& scopes, const char* name, decltype(&softmax) function, const char* doc) {
  const auto dtype = "dtype"_a = py::none();
  scopes.function_and_method(name, function, "dim"_a, dtype, doc);
  scopes.nn_function(
      name,
      [function](const Tensor& x, std::optional<int64_t> dim, std::optional<DType> type) {
        return function(x, nn::softmax_dim(x, dim), type);
      },
      "input"_a, "dim"_a = py::none(), py::kw_only(), dtype, doc);
}

const Binding kActivationBinding([](Scopes& scopes) {
  const auto input = "input"_a;
  const auto plain = [&](const char* name, Tensor (*function)(const Tensor&), const char* doc) {
    scopes.nn_function(name, function, input, doc);
  };
  plain("sigmoid", sigmoid, "1 / (1 + exp(-x)).");
  plain("logsigmoid", logsigmoid, "log(sigmoid(x)), without overflow.");
  plain("tanh", tanh, "The hyperbolic tangent.");
  plain("softsign", softsign, "x / (1 + abs(x)).");

  const auto inplace = "inplace"_a = false;
  const auto in_place_too = [&](const char* name, Tensor (*function)(const Tensor&, bool),
                                const char* doc) {
    scopes.nn_function(name, function, input, inplace, doc);
  };
  in_place_too("relu", relu, "max(x, 0).");
  scopes.nn_function("relu_", &relu_, input, "max(x, 0), in place.");
  in_place_too("relu6", relu6, "Clamps to the range from 0 to 6.");
  in_place_too("selu", selu, "The self-normalising form of elu.");
  in_place_too("silu", silu, "x * sigmoid(x).");
  in_place_too("mish", mish, "x * tanh(softplus(x)).");
  in_place_too("hardsigmoid", hardsigmoid, "relu6(x + 3) / 6.");
  in_place_too("hardswish", hardswish, "x * hardsigmoid(x).");

  scopes.nn_function("leaky_relu", &leaky_relu, input, "negative_slope"_a = 0.01, inplace,
                     "Scales negative values by a slope.");
  scopes.nn_function("prelu", &prelu, input, "weight"_a,
                     "Scales negative values by learned slopes.");
  scopes.nn_function("elu", &elu, input, "alpha"_a = 1.0, inplace,
                     "x, or alpha * expm1(x) below 0.");
  scopes.nn_function("celu", &celu, input, "alpha"_a = 1.0, inplace,
                     "x, or alpha * expm1(x / alpha) below 0.");
  scopes.nn_function("gelu", &gelu, input, "approximate"_a = "none",
                     "x times the normal distribution function of x.");
  scopes.nn_function("softplus", &softplus, input, "beta"_a = 1.0, "threshold"_a = 20.0,
                     "log(1 + exp(beta * x)) / beta.");
  scopes.nn_function("hardtanh", &hardtanh, input, "min_val"_a = -1.0, "max_val"_a = 1.0, inplace,
                     "Clamps to a range.");
  scopes.nn_function("glu", &glu, input, "dim"_a = -1,
                     "One half of a dimension times the sigmoid of the other.");

  bind_softmax(scopes, "softmax", &softmax, "Exponentials that sum to 1 along a dimension.");
  bind_softmax(scopes, "log_softmax", &log_softmax,
               "The logarithm of softmax, without loss of digits.");
});

}  // namespace
}  // namespace mezzo::python

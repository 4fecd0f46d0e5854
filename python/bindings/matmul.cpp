#include "mezzo/ops/matmul.h"

#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {
namespace {

const Binding kBinding([](Scopes& scopes) {
  scopes.function_and_method("matmul", &matmul, "other"_a);
  scopes.function_and_method("mm", &mm, "mat2"_a);
  scopes.function_and_method("bmm", &bmm, "mat2"_a);
  scopes.method("__matmul__", &matmul, "other"_a, py::is_operator());
  scopes.nn_function(
      "linear",
      [](const Tensor& x, const Tensor& weight, const OptionalTensor& bias) {
        return linear(x, weight, or_undefined(bias));
      },
      "input"_a, "weight"_a, "bias"_a = py::none());
});

}  // namespace
}  // namespace mezzo::python

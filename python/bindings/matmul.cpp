#include "mezzo/ops/matmul.h"

#include "mezzo/ops/einsum.h"
#include "mezzo/ops/products.h"
#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {
namespace {

const Binding kMatmulBinding([](Scopes& scopes) {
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
  scopes.function_and_method("dot", &dot, "tensor"_a);
  scopes.function_and_method("mv", &mv, "vec"_a);
  scopes.function_and_method("outer", &outer, "vec2"_a);
  const auto beta = "beta"_a = 1, alpha = "alpha"_a = 1;
  scopes.function_and_method("addmm", &addmm, "mat1"_a, "mat2"_a, py::kw_only(), beta, alpha);
  scopes.function_and_method("baddbmm", &baddbmm, "batch1"_a, "batch2"_a, py::kw_only(), beta,
                             alpha);
  scopes.root.def("einsum", &einsum);
  scopes.root.def("tensordot", &tensordot);
  scopes.root.def("cdist", &cdist);
});

}  // namespace
}  // namespace mezzo::python

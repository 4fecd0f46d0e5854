#include "mezzo/ops/reduction.h"

#include "mezzo/python/bindings/factory.h"

namespace mezzo::python {
namespace {

using Dims = std::optional<Shape>;

const Binding kBinding([](Scopes& scopes) {
  const auto dim = "dim"_a = py::none(), keepdim = "keepdim"_a = false;
  for (const auto& [name, op] : {std::pair("sum", &sum), {"mean", &mean}}) {
    scopes.function_and_method(
        name,
        [op = op](const Tensor& x, const Dims& dims, bool keep, OptionalDType dtype) {
          return op(x, dims.value_or(Shape()), keep, dtype);
        },
        dim, keepdim, py::kw_only(), "dtype"_a = py::none());
  }
  for (const auto& [name, op] :
       {std::pair("amax", &amax), {"amin", &amin}, {"any", &any}, {"all", &all}}) {
    scopes.function_and_method(
        name,
        [op = op](const Tensor& x, const Dims& dims, bool keep) {
          return op(x, dims.value_or(Shape()), keep);
        },
        dim, keepdim);
  }
  scopes.function_and_method("argmax", &argmax, dim, keepdim);
  scopes.function_and_method("argmin", &argmin, dim, keepdim);
});

}  // namespace
}  // namespace mezzo::python

#include "mezzo/ops/view.h"

#include "mezzo/ops/join.h"
#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {
namespace {

/// The method takes its sizes as separate arguments too.
void bind_sized(Scopes& scopes, const char* name, Tensor (*op)(const Tensor&, const Shape&)) {
  scopes.method(name,
                [op](const Tensor& x, const py::args& sizes) { return op(x, shape_of(sizes)); });
}

const Binding kBinding([](Scopes& scopes) {
  bind_sized(scopes, "view", &view);
  bind_sized(scopes, "reshape", &reshape);
  bind_sized(scopes, "permute", &permute);
  bind_sized(scopes, "expand", &expand);
  scopes.function("reshape", &reshape, "input"_a, "shape"_a);
  scopes.function("permute", &permute, "input"_a, "dims"_a);
  scopes.function_and_method("flatten", &flatten, "start_dim"_a = 0, "end_dim"_a = -1);
  scopes.function_and_method("unsqueeze", &unsqueeze, "dim"_a);
  scopes.function_and_method("squeeze", &squeeze, "dim"_a = py::none());
  scopes.function_and_method("transpose", &transpose, "dim0"_a, "dim1"_a);
  scopes.function_and_method(
      "t", +[](const Tensor& x) {
        MEZZO_CHECK(x.dim() <= 2, "t: a tensor of shape ", x.shape(),
                    " is no matrix; use transpose");
        return transpose(x, 0, -1);
      });
  scopes.function_and_method("narrow", &narrow, "dim"_a, "start"_a, "length"_a);
  scopes.function_and_method("select", &mezzo::select, "dim"_a, "index"_a);
  scopes.function("cat", &cat, "tensors"_a, "dim"_a = 0);
  scopes.function("stack", &stack, "tensors"_a, "dim"_a = 0);
});

}  // namespace
}  // namespace mezzo::python

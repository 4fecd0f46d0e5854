#include "mezzo/autograd/engine.h"
#include "mezzo/autograd/grad_mode.h"
#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {
namespace {

const Binding kBinding([](Scopes& scopes) {
  scopes.function("is_grad_enabled", &is_grad_enabled);
  scopes.root.def("set_grad_enabled", [](bool enabled) { modes().grad_enabled = enabled; });
  scopes.root.def("zero_grad", &autograd::zero_grad);
});

}  // namespace
}  // namespace mezzo::python

#include "mezzo/amp/autocast.h"
#include "mezzo/amp/grad_scaler.h"
#include "mezzo/optim/optimizer.h"
#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {
namespace {

using amp::GradScaler;

const Binding kBinding([](Scopes& scopes) {
  py::module_& root = scopes.root;
  root.def("get_autocast", [](Device device) { return modes().autocast_on(device.type); });
  root.def("set_autocast",
           [](Device device, DType dtype) { amp::set_autocast(device.type, dtype); });
  root.def("get_tf32",
           [](bool cudnn) -> bool { return cudnn ? allow_tf32().cudnn : allow_tf32().matmul; });
  root.def("set_tf32", [](bool cudnn, bool allow) {
    (cudnn ? allow_tf32().cudnn : allow_tf32().matmul) = allow;
  });

  py::class_<GradScaler>(root, "GradScaler")
      .def(
          py::init([](double scale, double growth, double backoff, int64_t interval, double least) {
            return GradScaler({scale, growth, backoff, interval, true, least});
          }))
      .def("scale", &GradScaler::scale)
      .def("unscale_",
           [](GradScaler& self, optim::Optimizer& optimizer) { self.unscale_(optimizer); })
      .def("step", [](GradScaler& self, optim::Optimizer& optimizer) { self.step(optimizer); })
      .def("update", &GradScaler::update)
      .def("get_scale", &GradScaler::get_scale)
      .def("growth_tracker", &GradScaler::growth_tracker)
      .def("skipped_steps", &GradScaler::skipped_steps)
      .def("set_state", &GradScaler::set_state);
});

}  // namespace
}  // namespace mezzo::python

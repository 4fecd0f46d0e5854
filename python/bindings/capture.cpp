#include "mezzo/capture/step_cache.h"
#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {
namespace {

using Structure = std::shared_ptr<py::object>;

/// `body(tensors)` returns its result's tensors, their structure, and a key for that structure.
std::pair<Tensors, py::object> call(StepCache& cache, const Tensors& inputs,
                                    const std::string& settings, const py::function& body) {
  StepResult result = cache.call(inputs, settings, [&](const Tensors& slots) {
    auto [tensors, structure, key] =
        body(slots).cast<std::tuple<Tensors, py::object, std::string>>();
    return StepResult{std::move(tensors), keep_alive(std::move(structure)), std::move(key)};
  });
  return {std::move(result.tensors), *std::any_cast<Structure>(result.structure)};
}

const Binding kCaptureBinding([](Scopes& scopes) {
  py::class_<CaptureStats>(scopes.root, "CaptureStats",
                           "How the calls of a captured step have run.")
      .def_readonly("recorded", &CaptureStats::recorded)
      .def_readonly("eager", &CaptureStats::eager)
      .def_readonly("replayed", &CaptureStats::replayed)
      .def_readonly("compiled", &CaptureStats::compiled)
      .def("__repr__", [](const CaptureStats& self) {
        return concat("CaptureStats(recorded=", self.recorded, ", eager=", self.eager,
                      ", replayed=", self.replayed, ", compiled=", self.compiled, ')');
      });
  scopes.root.def("capture_passes", &StepCache::pass_names);
  py::class_<StepCache>(scopes.root, "StepCache")
      .def(py::init<std::set<std::string>>())
      .def("explain", &StepCache::explain)
      .def("call", &call)
      .def("stats", [](const StepCache& self) { return self.stats(); });
});

}  // namespace
}  // namespace mezzo::python

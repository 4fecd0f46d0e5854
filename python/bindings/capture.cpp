#include "mezzo/capture/auto_capture.h"
#include "mezzo/capture/step_cache.h"
#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {
namespace {

using Structure = std::shared_ptr<py::object>;

bool is_watched() { return Recorder::current() != nullptr && Recorder::current()->is_watching(); }

/// `body(is_watched)` runs the step. It returns the result's tensors and, if a later call might be
/// skipped, their structure.
std::pair<Tensors, py::object> call(StepCache& cache, const Tensors& inputs,
                                    const std::string& settings, const py::function& body) {
  StepResult result = cache.call(inputs, settings, [&] {
    auto [tensors, structure] = body(is_watched()).cast<std::pair<Tensors, py::object>>();
    return StepResult{std::move(tensors), keep_alive(std::move(structure))};
  });
  return {std::move(result.tensors), *std::any_cast<Structure>(result.structure)};
}

/// The innermost line that is not Mezzo's own.
std::string find_user_line() {
  if (Py_IsInitialized() == 0 || PyGILState_Check() == 0) return "";
  auto frame = py::reinterpret_borrow<py::object>(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  for (; frame && !frame.is_none(); frame = frame.attr("f_back")) {
    const std::string module = py::str(frame.attr("f_globals").attr("get")("__name__"));
    if (module == "mezzo" || module.starts_with("mezzo.")) continue;
    const std::string path = py::str(frame.attr("f_code").attr("co_filename"));
    return concat(path.substr(path.rfind('/') + 1), ':',
                  PyFrame_GetLineNumber(reinterpret_cast<PyFrameObject*>(frame.ptr())));
  }
  return "";
}

const Binding kCaptureBinding([](Scopes& scopes) {
  set_line_finder(find_user_line);
  py::class_<CaptureStats>(scopes.root, "CaptureStats",
                           "How the calls of a captured step have run.")
      .def_readonly("recorded", &CaptureStats::recorded)
      .def_readonly("eager", &CaptureStats::eager)
      .def_readonly("replayed", &CaptureStats::replayed)
      .def_readonly("skipped", &CaptureStats::skipped)
      .def_readonly("compiled", &CaptureStats::compiled)
      .def("__repr__", [](const CaptureStats& self) {
        return concat("CaptureStats(recorded=", self.recorded, ", eager=", self.eager,
                      ", replayed=", self.replayed, ", skipped=", self.skipped,
                      ", compiled=", self.compiled, ')');
      });
  py::class_<StepCache>(scopes.root, "StepCache")
      .def(py::init([](std::set<std::string> disable) {
        // Python's guards take the place of a declaration.
        return std::make_unique<StepCache>(CaptureOptions{true, std::move(disable)});
      }))
      .def("explain", &StepCache::explain)
      .def("call", &call)
      .def("stats", &StepCache::stats);
  scopes.root.def("capture_passes", &StepCache::pass_names)
      .def("auto_capture", &auto_capture)
      .def("auto_capture_stats", &auto_capture_stats)
      .def("explain_auto_capture", &explain_auto_capture)
      .def("forbid_skipping", &forbid_skipping)
      .def("run_queued_work", &run_queued_work)
      .def("note_collective", [] { note_milestone(Milestone::kAwaitedElsewhere); })
      .def("is_watched", &is_watched)
      .def("is_queueing", [] { return Recorder::current() != nullptr; })
      .def("is_in_captured_step",
           [] { return Recorder::current() != nullptr && !Recorder::current()->is_automatic(); });
});

}  // namespace
}  // namespace mezzo::python

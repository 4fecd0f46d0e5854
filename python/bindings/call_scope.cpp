#include "mezzo/nn/call_scope.h"

#include "mezzo/amp/overflow_finder.h"
#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {
namespace {

/// `work` gets a function that admits an input.
py::object call_in_scope(const nn::Module& module, const std::optional<amp::Policy>& policy,
                         const py::function& work) {
  const nn::CallScope scope(module, policy ? &*policy : nullptr);
  return work(
      policy ? py::object(py::cpp_function([&scope](const Tensor& x) { return scope.admit(x); }))
             : py::none());
}

/// Keeps its report after it has stopped watching.
struct Finder {
  std::optional<amp::OverflowFinder> watching{std::in_place};
  amp::OverflowReport last;

  const amp::OverflowReport& report() const { return watching ? watching->report() : last; }
  void stop() {
    last = report();
    watching.reset();
  }
};

const Binding kBinding([](Scopes& scopes) {
  scopes.root.def("call_in_scope", &call_in_scope);
  py::class_<amp::Overflow>(scopes.root, "Overflow", "The first op whose result was not finite.")
      .def_readonly("module", &amp::Overflow::module)
      .def_readonly("op", &amp::Overflow::op)
      .def_readonly("phase", &amp::Overflow::phase)
      .def_readonly("detail", &amp::Overflow::detail);
  py::class_<Finder>(scopes.root, "OverflowReport", "What `find_overflow` has found.")
      .def(py::init<>())
      .def("_stop", &Finder::stop)
      .def_property_readonly("first", [](const Finder& self) { return self.report().first; })
      .def_property_readonly("underflows",
                             [](const Finder& self) { return self.report().underflows; })
      .def("__str__", [](const Finder& self) { return self.report().text(); });
});

}  // namespace
}  // namespace mezzo::python

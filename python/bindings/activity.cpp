#include "mezzo/core/origin.h"
#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {
namespace {

struct OpenActivity {
  std::optional<ActivityScope> scope;

  OpenActivity(const std::string& name, bool loads_data) {
    scope.emplace(loads_data ? Activity::kLoading : Activity::kRange, name);
  }
  void close() { scope.reset(); }
};

const Binding kBinding([](Scopes& scopes) {
  py::class_<OpenActivity>(scopes.root, "OpenActivity")
      .def(py::init<std::string, bool>(), "name"_a, "loads_data"_a = false)
      .def("close", &OpenActivity::close);
});

}  // namespace
}  // namespace mezzo::python

#include "mezzo/core/origin.h"
#include "mezzo/core/plugin.h"
#include "mezzo/core/services/library_version.h"
#include "mezzo/profiler/profile.h"
#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {
namespace {

using namespace mezzo::profiler;

py::list lists_of(const std::vector<Shape>& shapes) {
  py::list lists;
  for (const Shape& shape : shapes) lists.append(std::vector(shape.begin(), shape.end()));
  return lists;
}

// Results go to Python as the fields of its own classes, which are cheaper to compile than
// bindings.

py::list fields_of(const std::vector<profiler::Kernel>& kernels) {
  py::list all;
  for (const profiler::Kernel& kernel : kernels) {
    all.append(py::make_tuple(kernel.name, kernel.device, kernel.stream, kernel.start,
                              kernel.duration, kernel.uses_tensor_cores));
  }
  return all;
}

py::list events_of(Profile& profile) {
  py::list events;
  for (const profiler::Event& event : profile.stop().events) {
    const Work& work = event.work;
    events.append(py::make_tuple(event.name, profiler::name_of(event.activity), event.module,
                                 profiler::name_of(event.phase), event.thread, event.parent,
                                 event.start, event.duration, event.host_time(), event.device_time,
                                 lists_of(event.input_shapes), describe_tensors(work), work.flops,
                                 work.bytes, fields_of(event.kernels)));
  }
  return events;
}

py::list limits_of(Profile& profile) {
  py::list all;
  for (const auto& [device, limits] : profile.stop().limits) {
    all.append(py::make_tuple(concat(device), limits.name, limits.bytes, limits.float32,
                              limits.float64, limits.tf32, limits.half));
  }
  return all;
}

py::list advice_of(Profile& profile) {
  py::list all;
  for (const Advice& advice : profile.advice()) {
    all.append(py::make_tuple(advice.cause, advice.saving, advice.share, advice.finding,
                              advice.remedy, advice.places, advice.text()));
  }
  return all;
}

std::vector<Average> averages(Profile& profile, bool by_input_shape, bool by_module) {
  return profile.key_averages({by_input_shape, by_module});
}

std::string table(std::vector<Average> rows, std::string sort_by, int64_t row_limit,
                  size_t most_name_width, bool shows_memory) {
  return Averages{std::move(rows)}.table(
      {std::move(sort_by), row_limit, most_name_width, shows_memory});
}

/// None if the build has no such plugin.
py::object libraries_of(const std::string& plugin) {
  void* list = find_in_plugin(plugin.c_str(), "mezzo_library_versions");
  if (list == nullptr) return py::none();
  std::vector<LibraryVersion> libraries;
  reinterpret_cast<ListLibraries*>(list)(libraries);
  py::list all;
  for (const LibraryVersion& library : libraries)
    all.append(py::make_tuple(library.name, library.built, library.loaded, library.path));
  return all;
}

std::string cache_folder() {
  std::string folder;
  if (void* read = find_in_plugin("libmezzo_cuda.so", "mezzo_cache_folder"))
    reinterpret_cast<void (*)(std::string&)>(read)(folder);
  return folder;
}

struct Nvtx {
  std::optional<EmitNvtx> emitting{std::in_place};
  void stop() { emitting.reset(); }
};

void bind_average(py::module_& scope) {
  py::class_<Average>(scope, "Average", "The calls of one op or range, added up.")
      .def_readonly("key", &Average::key)
      .def_readonly("module", &Average::module)
      .def_readonly("tensors", &Average::tensors)
      .def_readonly("count", &Average::count)
      .def_readonly("flops", &Average::flops)
      .def_readonly("bytes", &Average::bytes)
      .def_readonly("new_bytes", &Average::new_bytes)
      .def_readonly("cpu_time_total", &Average::cpu_time_total)
      .def_readonly("self_cpu_time_total", &Average::self_cpu_time_total)
      .def_readonly("device_time_total", &Average::device_time_total)
      .def_readonly("self_device_time_total", &Average::self_device_time_total)
      .def_readonly("busy_time", &Average::busy_time)
      .def_readonly("arithmetic_floor", &Average::arithmetic_floor)
      .def_readonly("memory_floor", &Average::memory_floor)
      .def_readonly("kernels", &Average::kernels)
      .def_readonly("uses_tensor_cores", &Average::uses_tensor_cores)
      .def_property_readonly("cpu_time", &mean<&Average::cpu_time_total>)
      .def_property_readonly("device_time", &mean<&Average::device_time_total>)
      .def_property_readonly("phase",
                             [](const Average& self) { return profiler::name_of(self.phase); })
      .def_property_readonly("input_shapes",
                             [](const Average& self) { return lists_of(self.input_shapes); });
}

struct OpenActivity {
  std::optional<ActivityScope> scope;

  OpenActivity(const std::string& name, bool loads_data) {
    scope.emplace(loads_data ? Activity::kLoading : Activity::kRange, name);
  }
  void close() { scope.reset(); }
};

void bind_activity(Scopes& scopes) {
  py::class_<OpenActivity>(scopes.root, "OpenActivity")
      .def(py::init<std::string, bool>(), "name"_a, "loads_data"_a = false)
      .def("close", &OpenActivity::close);
}

const Binding kProfilerBinding([](Scopes& scopes) {
  py::module_ scope = scopes.root.def_submodule("profiler");
  bind_average(scope);
  py::class_<Profile>(scope, "Profile")
      .def(py::init([](bool time_kernels, bool record_shapes, int64_t skipped, int64_t most) {
        return std::make_unique<Profile>(
            profiler::Options{time_kernels, record_shapes, skipped, most});
      }))
      .def("stop", [](Profile& self) { self.stop(); })
      .def("events", &events_of)
      .def("limits", &limits_of)
      .def("advice", &advice_of)
      .def("averages", &averages)
      .def("export_chrome_trace",
           [](Profile& self, const std::string& path) { self.export_chrome_trace(path); });
  py::class_<Nvtx>(scope, "Nvtx").def(py::init<>()).def("stop", &Nvtx::stop);
  scope.def("table", &table).def("libraries_of", &libraries_of).def("cache_folder", &cache_folder);
  bind_activity(scopes);
});

}  // namespace
}  // namespace mezzo::python

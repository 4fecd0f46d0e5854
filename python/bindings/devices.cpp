#include "mezzo/core/backend.h"
#include "mezzo/core/current_gpu.h"
#include "mezzo/core/determinism.h"
#include "mezzo/core/gpu_properties.h"
#include "mezzo/core/modes.h"
#include "mezzo/core/pinned.h"
#include "mezzo/ops/factories.h"
#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {
namespace {

using WithoutLock = py::call_guard<py::gil_scoped_release>;
constexpr auto kBorrowed = py::return_value_policy::reference;

void bind_streams(py::module_& root) {
  py::class_<Event> event(root, "Event");
  py::class_<Stream, std::unique_ptr<Stream, py::nodelete>>(root, "Stream")
      .def("device", &Stream::device)
      .def("handle", &Stream::handle)
      .def("synchronize", &Stream::synchronize, WithoutLock())
      .def("wait", &Stream::wait);
  event.def("record", &Event::record)
      .def("has_happened", &Event::has_happened)
      .def("synchronize", &Event::synchronize, WithoutLock())
      .def("milliseconds_until", &Event::milliseconds_until);
}

void bind_properties(py::module_& root) {
  py::class_<GpuProperties>(root, "GpuProperties", "What a GPU has. Sizes are in bytes.")
      .def_readonly("name", &GpuProperties::name)
      .def_readonly("uuid", &GpuProperties::uuid)
      .def_readonly("major", &GpuProperties::major)
      .def_readonly("minor", &GpuProperties::minor)
      .def_readonly("multi_processor_count", &GpuProperties::multi_processor_count)
      .def_readonly("max_threads_per_multi_processor",
                    &GpuProperties::max_threads_per_multi_processor)
      .def_readonly("warp_size", &GpuProperties::warp_size)
      .def_readonly("total_memory", &GpuProperties::total_memory)
      .def_readonly("L2_cache_size", &GpuProperties::l2_cache_size)
      .def_readonly("shared_memory_per_block_optin", &GpuProperties::shared_memory_per_block_optin)
      .def("__repr__", [](const GpuProperties& gpu) {
        return concat("GpuProperties(name='", gpu.name, "', major=", gpu.major,
                      ", minor=", gpu.minor, ", total_memory=", gpu.total_memory,
                      ", multi_processor_count=", gpu.multi_processor_count, ')');
      });
  root.def("gpu_properties", &gpu_properties);
}

const Binding kDevicesBinding([](Scopes& scopes) {
  py::module_& root = scopes.root;
  bind_streams(root);
  bind_properties(root);
  py::class_<MemoryStats>(root, "MemoryStats")
      .def_readonly("allocated", &MemoryStats::allocated)
      .def_readonly("peak", &MemoryStats::peak)
      .def_readonly("reserved", &MemoryStats::reserved)
      .def_readonly("peak_reserved", &MemoryStats::peak_reserved);
  py::class_<Backend, std::unique_ptr<Backend, py::nodelete>>(root, "Backend")
      .def("name", &Backend::name)
      .def("synchronize", &Backend::synchronize, WithoutLock())
      .def("memory_stats", &Backend::memory_stats)
      .def("reset_peak_memory", &Backend::reset_peak_memory)
      .def("empty_cache", &Backend::empty_cache)
      .def("free_memory", &Backend::free_memory)
      .def("default_stream", &Backend::default_stream, kBorrowed)
      .def("new_stream", &Backend::new_stream, kBorrowed)
      .def("new_event", &Backend::new_event)
      .def("current_stream", &Backend::current_stream, kBorrowed)
      .def("set_current_stream", &Backend::set_current_stream)
      .def("order_before", &Backend::order_before);
  root.def("backend", &backend, "device"_a, kBorrowed);
  root.def("current_gpu", [] { return current_gpu().index; });
  root.def("set_current_gpu", &set_current_gpu);
  root.def("choose_gpu_for_thread", &choose_gpu_for_thread);
  root.def("cuda_device_count", [] { return device_count(DeviceType::kCUDA); });
  scopes.method("pin_memory", &pin_memory, "A copy that uploads without holding up the host.");
  scopes.method("is_pinned", &is_pinned, "Whether the memory came from pin_memory.");
  // Every op has a deterministic form, so there is never anything to warn of.
  scopes.function(
      "use_deterministic_algorithms",
      [](bool mode, bool /*warn_only*/) { use_deterministic_algorithms(mode); }, "mode"_a,
      py::kw_only(), "warn_only"_a = false,
      "Makes the same seed give the same bits, at some cost in speed.");
  scopes.function("are_deterministic_algorithms_enabled", &are_deterministic_algorithms_enabled,
                  "Whether the same seed must give the same bits.");
  root.def("get_deterministic", []() -> bool { return deterministic_convolutions(); });
  root.def("set_deterministic", [](bool on) { deterministic_convolutions() = on; });
  root.def("get_tf32",
           [](bool cudnn) -> bool { return cudnn ? allow_tf32().cudnn : allow_tf32().matmul; });
  root.def("set_tf32", [](bool cudnn, bool allow) {
    (cudnn ? allow_tf32().cudnn : allow_tf32().matmul) = allow;
  });
  scopes.function("get_num_threads", &get_num_threads);
  scopes.function("set_num_threads", &set_num_threads, "count"_a);
});

}  // namespace
}  // namespace mezzo::python

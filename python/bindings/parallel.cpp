#include "mezzo/parallel/data_parallel.h"
#include "mezzo/parallel/supervisor.h"
#include "mezzo/parallel/synchronizer.h"
#include "mezzo/python/bindings/callbacks.h"

namespace mezzo::python {
namespace {

using namespace mezzo::parallel;
using WithoutLock = py::call_guard<py::gil_scoped_release>;
using Group = std::shared_ptr<ProcessGroup>;
using PlacementValues = std::tuple<int, int, int, std::string, int>;

PlacementValues values_of(const parallel::Placement& at) {
  return {at.rank, at.world_size, at.local_rank, at.address, at.port};
}

void wait_without_lock(const std::function<void()>& block) {
  std::optional<py::gil_scoped_release> unlocked;
  if (PyGILState_Check() != 0) unlocked.emplace();
  block();
}

using Parcels = std::vector<std::tuple<Tensor, int, int64_t>>;

std::vector<Parcel> parcels_from(const Parcels& values) {
  std::vector<Parcel> parcels;
  parcels.reserve(values.size());
  for (const auto& [data, peer, tag] : values) parcels.push_back({data, peer, tag});
  return parcels;
}

std::optional<Group> subgroup_of(ProcessGroup& parent, std::vector<int> ranks,
                                 const std::string& backend, std::optional<int64_t> milliseconds) {
  std::optional<std::chrono::milliseconds> timeout;
  if (milliseconds) timeout.emplace(*milliseconds);
  return parent.subgroup(std::move(ranks), backend, timeout);
}

void bind_groups(py::module_& root) {
  py::enum_<ReduceOp>(root, "ReduceOp", "How the values of all ranks are combined.")
      .value("SUM", ReduceOp::kSum)
      .value("AVG", ReduceOp::kAverage)
      .value("PRODUCT", ReduceOp::kProduct)
      .value("MIN", ReduceOp::kMin)
      .value("MAX", ReduceOp::kMax);
  py::class_<ProcessGroup, Group>(root, "ProcessGroup", "The ranks of a job, or some of them.")
      .def("rank", &ProcessGroup::rank)
      .def("size", &ProcessGroup::size)
      .def_property_readonly("device", &ProcessGroup::device)
      .def("_all_reduce", &ProcessGroup::all_reduce, WithoutLock())
      .def("_broadcast", &ProcessGroup::broadcast, WithoutLock())
      .def("_all_gather", &ProcessGroup::all_gather, WithoutLock())
      .def("_reduce_scatter", &ProcessGroup::reduce_scatter, WithoutLock())
      .def(
          "_exchange",
          [](ProcessGroup& self, const Parcels& sent, const Parcels& received,
             const std::string& purpose) {
            self.exchange(parcels_from(sent), parcels_from(received), purpose);
          },
          WithoutLock())
      .def("_all_to_all", &ProcessGroup::all_to_all, WithoutLock())
      .def("_ranks", &ProcessGroup::ranks)
      .def("_subgroup", &subgroup_of, WithoutLock())
      .def("_close", &ProcessGroup::close, WithoutLock())
      .def("_barrier", &ProcessGroup::barrier, WithoutLock())
      .def("_abort", &ProcessGroup::abort);
  root.def("placement_from_environment", []() -> std::optional<PlacementValues> {
    const auto found = parallel::Placement::from_environment();
    return found ? std::optional(values_of(*found)) : std::nullopt;
  });
  root.def("placement_of",
           [](int rank, int size) { return values_of(parallel::Placement::of(rank, size)); });
  root.def(
      "has_collectives",
      [](bool on_gpu) {
        return has_collective_library(on_gpu ? DeviceType::kCUDA : DeviceType::kCPU);
      },
      "on_gpu"_a);
  root.def(
      "init_process_group",
      [](const std::string& backend, const PlacementValues& values, int64_t milliseconds,
         std::optional<Device> device) {
        return init_process_group({backend, std::make_from_tuple<parallel::Placement>(values),
                                   std::chrono::milliseconds(milliseconds), device});
      },
      WithoutLock());
  root.def("default_group", []() -> std::optional<Group> { return default_group(); });
  root.def("destroy_process_group", &destroy_process_group, WithoutLock());
}

void bind_wrappers(py::module_& root) {
  py::enum_<BufferRule>(root, "BufferRule")
      .value("broadcast", BufferRule::kBroadcast)
      .value("average", BufferRule::kAverage)
      .value("sum", BufferRule::kSum)
      .value("local", BufferRule::kLocal);
  py::class_<Synchronizer>(root, "Synchronizer")
      .def(py::init([](std::shared_ptr<nn::Module> module, Group group, double bucket_cap_mb,
                       std::optional<DType> dtype, std::map<std::string, BufferRule> rules,
                       bool broadcast_buffers, bool init_sync) {
        return std::make_unique<Synchronizer>(
            std::move(module), DistributedOptions{std::move(group), bucket_cap_mb, dtype,
                                                  std::move(rules), broadcast_buffers, init_sync});
      }))
      .def("run",
           [](Synchronizer& self, const py::function& forward) {
             py::object result;
             self.run([&] { result = forward(); });
             return result;
           })
      .def("set_syncing", &Synchronizer::set_syncing)
      .def(
          "join", [](Synchronizer& self) { return self.join(); }, WithoutLock())
      .def("bucket_bytes", &Synchronizer::bucket_bytes);

  py::class_<Replicas, std::shared_ptr<Replicas>>(root, "Replicas")
      .def(py::init(
          [](std::vector<std::shared_ptr<nn::Module>> modules, std::vector<Device> devices) {
            return make_owned_by_process<Replicas>(std::move(modules), std::move(devices),
                                                   wait_without_lock);
          }))
      .def("run", [](const std::shared_ptr<Replicas>& self, const Tensors& inputs,
                     const py::function& call, int64_t dim, Device output_device) {
        const auto call_with_lock = [&call](size_t replica, const Tensors& pieces) {
          const py::gil_scoped_acquire lock;
          return tensors_from(call(replica, pieces));
        };
        return run_in_parallel(self, inputs, call_with_lock, dim, output_device);
      });
}

const Binding kParallelBinding([](Scopes& scopes) {
  bind_groups(scopes.root);
  bind_wrappers(scopes.root);
  scopes.root.def("unrecorded", [](const py::function& work) {
    const Recorder::Scope unrecorded(nullptr);
    return work();
  });
});

}  // namespace
}  // namespace mezzo::python

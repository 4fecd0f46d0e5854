#include "mezzo/parallel/sharded_parameters.h"
#include "mezzo/python/bindings/callbacks.h"

namespace mezzo::python {
namespace {

using parallel::ShardedParameters;

/// `substitute(wholes)` returns the tensors that were in their places.
void run_sharded(ShardedParameters& self, py::object substitute, const py::function& forward) {
  const auto within = [substitute = keep_alive(std::move(substitute))](
                          const Tensors& wholes, const std::function<void()>& body) {
    const py::gil_scoped_acquire lock;
    const py::object earlier = (*substitute)(wholes);
    try {
      body();
    } catch (...) {
      (*substitute)(earlier);
      throw;
    }
    (*substitute)(earlier);
  };
  self.run(within, [&] { forward(); });
}

const Binding kShardedBinding([](Scopes& scopes) {
  py::module_& root = scopes.root;
  py::class_<ShardedParameters, std::shared_ptr<ShardedParameters>>(root, "ShardedParameters")
      .def(py::init([](std::string name, Tensors parameters, const py::object& group,
                       std::optional<DType> param_dtype, std::optional<DType> reduce_dtype,
                       std::optional<bool> reshard) {
        return std::make_shared<ShardedParameters>(
            std::move(name), std::move(parameters),
            group.cast<std::shared_ptr<parallel::ProcessGroup>>(),
            parallel::ShardOptions{param_dtype, reduce_dtype, reshard});
      }))
      .def("set_linear_weight", &ShardedParameters::set_linear_weight)
      .def("run", &run_sharded)
      .def("gather", &ShardedParameters::gather);
  root.def("linear_dtype_for", &parallel::linear_dtype_for);
  root.def("whole_shape", [](const Tensor& parameter) -> std::optional<std::vector<int64_t>> {
    const std::optional<Shard> shard = shard_of(parameter);
    if (!shard) return {};
    return std::vector(shard->whole_shape.begin(), shard->whole_shape.end());
  });
  root.def("whole_of", &parallel::whole_of, py::call_guard<py::gil_scoped_release>());
  root.def("own_rows", [](const Tensor& whole, const Tensor& parameter) {
    return parallel::own_rows(whole.detach(), shard_of(parameter).value());
  });
});

}  // namespace
}  // namespace mezzo::python

#include "mezzo/autograd/aliasing.h"
#include "mezzo/autograd/checkpoint.h"
#include "mezzo/autograd/engine.h"
#include "mezzo/autograd/function.h"
#include "mezzo/autograd/hooks.h"
#include "mezzo/ops/printing.h"
#include "mezzo/python/bindings/callbacks.h"

namespace mezzo::python {
namespace {

using namespace mezzo::autograd;

/// Wraps a function from a list of tensors to a sequence of them. The result takes the interpreter
/// lock when it needs it.
std::function<Tensors(const Tensors&)> tensor_function(py::object function) {
  return [function = keep_alive(std::move(function))](const Tensors& inputs) {
    const py::gil_scoped_acquire lock;
    return tensors_from((*function)(inputs));
  };
}

/// Leaves the work to the context object of mezzo/autograd/function.py.
class PythonFunction : public Function {
 public:
  PythonFunction(std::string_view name, py::object context, py::object forward)
      : Function(name), context_(keep_alive(std::move(context))), forward_(std::move(forward)) {}

 private:
  Tensors forward(const Tensors& /*inputs*/) override {
    // Dropped at once, as it holds the arguments.
    const py::tuple parts = std::exchange(forward_, {})(needs_input_grad());
    save_for_backward(tensors_from(parts[1]));
    mark_dirty(tensors_from(parts[2]));
    mark_non_differentiable(tensors_from(parts[3]));
    set_materialize_grads(parts[4].cast<bool>());
    return tensors_from(parts[0]);
  }

  Tensors backward(const Tensors& grads) override {
    const py::gil_scoped_acquire lock;
    return tensors_from(context_->attr("_backward")(grads, saved_tensors(), needs_input_grad()));
  }

  std::shared_ptr<py::object> context_;
  py::object forward_;
};

void bind_tensor_methods(Scopes& scopes) {
  py::class_<HookHandle>(scopes.root, "HookHandle").def("remove", &HookHandle::remove);
  py::class_<Node, std::shared_ptr<Node>>(scopes.root, "Node", "An entry on the tape.")
      .def("name", &name_of_node)
      .def("__repr__", [](const Node& node) { return concat('<', name_of_node(node), '>'); })
      .def_property_readonly("next_functions", [](const Node& node) {
        py::list edges;
        for (const Edge& edge : node.inputs) edges.append(py::make_tuple(edge.node, edge.output));
        return py::tuple(edges);
      });
  scopes.property("grad_fn",
                  [](const Tensor& x) { return is_leaf(x) ? nullptr : edge_of(x).node; });
  scopes.property("retains_grad", &retains_grad);
  scopes.method("retain_grad", &retain_grad, "Makes backward passes fill this tensor's grad.");
  scopes.method("detach_", &detach_, "Cuts this tensor off from its history, in place.");
}

void bind_hooks(py::module_& root) {
  // Guards cannot see into a function that only C++ holds.
  static constexpr const char* kRunsHook = "runs a hook on a leaf's gradient";
  root.def("register_hook", [](const Tensor& x, py::object hook) {
    return register_hook(
        x, [call = tensor_function(std::move(hook)), lasts = is_leaf(x)](const Tensor& gradient) {
          if (lasts) forbid_skipping(kRunsHook);
          return call({gradient}).at(0);
        });
  });
  root.def("register_leaf_hook", [](const Tensor& x, py::object hook) {
    return register_post_accumulate_grad_hook(
        x, [call = tensor_function(std::move(hook))](const Tensor& leaf) {
          forbid_skipping(kRunsHook);
          call({leaf});
        });
  });
  // The hook is given the gradients of the inputs, followed by those of the outputs.
  root.def("call_with_backward_hook", [](py::object forward, py::handle inputs, py::object hook) {
    return call_with_backward_hook(
        tensor_function(std::move(forward)), tensors_from(inputs),
        [call = tensor_function(std::move(hook))](Tensors& grads, const Tensors& output_grads) {
          grads.insert(grads.end(), output_grads.begin(), output_grads.end());
          grads = call(grads);
        });
  });
}

const Binding kAutogradBinding([](Scopes& scopes) {
  py::module_& root = scopes.root;
  bind_tensor_methods(scopes);
  bind_hooks(root);
  scopes.function("is_grad_enabled", &is_grad_enabled);
  root.def("set_grad_enabled", [](bool enabled) { modes().grad_enabled = enabled; });
  root.def("zero_grad", &zero_grad);
  root.def("backward", [](const Tensors& outputs, py::handle seeds, bool retain, bool create,
                          const Tensors& inputs) {
    backward(outputs, tensors_from(seeds), retain, inputs, create);
  });
  root.def("grad", [](const Tensors& outputs, py::handle seeds, bool retain, bool create,
                      const Tensors& inputs) {
    return grad(outputs, inputs, tensors_from(seeds), retain, create);
  });
  root.def("run_function",
           [](std::string_view name, py::object context, py::object forward, py::handle inputs) {
             return autograd::apply<PythonFunction>(tensors_from(inputs), name, std::move(context),
                                                    std::move(forward));
           });
  root.def("checkpoint", [](py::object forward, const Tensors& inputs) {
    return checkpoint(tensor_function(std::move(forward)), inputs);
  });
});

}  // namespace
}  // namespace mezzo::python

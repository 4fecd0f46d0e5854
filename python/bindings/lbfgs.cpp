#include "mezzo/optim/lbfgs.h"

#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {
namespace {

/// Calls `visit` with PyTorch's name for each part of the state.
template <class Visit>
void each_lbfgs_field(optim::LBFGSState& state, const Visit& visit) {
  visit("func_evals", state.evaluations);
  visit("n_iter", state.iterations);
  visit("d", state.direction);
  visit("t", state.distance);
  visit("old_dirs", state.gradient_changes);
  visit("old_stps", state.moves);
  visit("ro", state.inverse_curvatures);
  visit("H_diag", state.scale);
  visit("prev_flat_grad", state.gradient);
  visit("prev_loss", state.loss);
}

void lbfgs_step(const py::dict& group, const py::dict& state, const py::function& closure) {
  const auto count = [&](const char* name) { return group[name].cast<int64_t>(); };
  const auto number = [&](const char* name) { return group[name].cast<double>(); };
  optim::LBFGS optimizer(
      group["params"].cast<Tensors>(),
      {number("lr"), count("max_iter"), count("max_eval"), number("tolerance_grad"),
       number("tolerance_change"), count("history_size"), !group["line_search_fn"].is_none()});
  each_lbfgs_field(optimizer.state, [&]<class T>(const char* name, T& field) {
    if (state.contains(name) && !state[name].is_none()) field = py::cast<T>(state[name]);
  });
  optimizer.step([&] { return closure().cast<double>(); });
  each_lbfgs_field(optimizer.state,
                   [&](const char* name, const auto& field) { state[name] = field; });
}

const Binding kLbfgsBinding([](Scopes& scopes) { scopes.optim.def("lbfgs_step", &lbfgs_step); });

}  // namespace
}  // namespace mezzo::python

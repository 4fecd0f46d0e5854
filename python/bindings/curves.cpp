#include "mezzo/optim/curves.h"

#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {
namespace {

const Binding kCurvesBinding([](Scopes& scopes) {
  using namespace optim::curves;
  py::module_ curves = scopes.root.def_submodule("curves", "What schedulers calculate.");
  curves.def("cosine", &optim::curves::cosine);
  curves.def("linear", &optim::curves::linear);
  curves.def("polynomial", &polynomial);
  curves.def("within_period", &within_period);
  curves.def("triangle", &triangle);
  curves.def("triangle_scale", &triangle_scale);
  curves.def("one_cycle_ends", &one_cycle_ends);
  curves.def("within_phase", &within_phase);
  curves.def("reduced", &optim::curves::reduced);
  curves.def("has_plateaued", [](std::tuple<bool, bool, double, double, int64_t> rule,
                                 std::tuple<double, int64_t, int64_t> state, double metric) {
    const auto& [maximizes, is_relative, threshold, patience, cooldown] = rule;
    PlateauState next{std::get<0>(state), std::get<1>(state), std::get<2>(state)};
    const bool reduces =
        has_plateaued({maximizes, is_relative, threshold, patience, cooldown}, next, metric);
    return std::tuple(reduces, next.best, next.num_bad_epochs, next.cooldown_counter);
  });
});

}  // namespace
}  // namespace mezzo::python

#include "mezzo/ops/printing.h"

#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {
namespace {

PrintOptions options_of_profile(std::string_view profile) {
  if (profile == "short") return {.precision = 2, .edgeitems = 2};
  if (profile == "full") return {.threshold = std::numeric_limits<double>::infinity()};
  MEZZO_CHECK_AS(ValueError, profile == "default",
                 "set_printoptions: the profile must be 'default', 'short' or 'full', but is '",
                 profile, '\'');
  return {};
}

void set_printoptions(std::optional<int> precision, std::optional<double> threshold,
                      std::optional<int64_t> edgeitems, std::optional<int64_t> linewidth,
                      std::optional<std::string_view> profile, std::optional<bool> sci_mode) {
  MEZZO_CHECK_AS(ValueError, precision.value_or(0) >= 0 && edgeitems.value_or(0) >= 0,
                 "set_printoptions: precision and edgeitems must not be negative");
  const PrintOptions base = profile ? options_of_profile(*profile) : print_options();
  print_options() = {precision.value_or(base.precision), threshold.value_or(base.threshold),
                     edgeitems.value_or(base.edgeitems), linewidth.value_or(base.linewidth),
                     sci_mode};
}

const Binding kPrintingBinding([](Scopes& scopes) {
  scopes.root.def("text_of", [](const Tensor& x) {
    return to_string(x, std::string(py::str(dtype_object(x.dtype()))));
  });
  scopes.function("set_printoptions", &set_printoptions, "precision"_a = py::none(),
                  "threshold"_a = py::none(), "edgeitems"_a = py::none(),
                  "linewidth"_a = py::none(), "profile"_a = py::none(), "sci_mode"_a = py::none(),
                  "Changes how tensors print. `profile` is 'default', 'short' or 'full'.");
});

}  // namespace
}  // namespace mezzo::python

#include "mezzo/ops/reduction.h"

#include "mezzo/ops/scan.h"
#include "mezzo/ops/statistics.h"
#include "mezzo/python/bindings/factory.h"
#include "mezzo/python/bindings/synonyms.h"

namespace mezzo::python {
namespace {

using Dims = std::optional<Shape>;

void bind_spread(Scopes& scopes, const char* name, decltype(&var) op) {
  const auto call = [name, op](
                        const Tensor& x, const std::optional<std::variant<py::bool_, Shape>>& dims,
                        std::optional<bool> unbiased, bool keep, std::optional<double> correction) {
    // In `x.var(False)`, the first argument is `unbiased`.
    if (dims && dims->index() == 0) unbiased = static_cast<bool>(std::get<0>(*dims));
    MEZZO_CHECK(!unbiased || !correction, name, ": give unbiased or correction, not both");
    return op(x, dims && dims->index() == 1 ? std::get<1>(*dims) : Shape(),
              correction.value_or(unbiased.value_or(true) ? 1 : 0), keep);
  };
  scopes.function_and_method(name, call, "dim"_a = py::none(), "unbiased"_a = py::none(),
                             "keepdim"_a = false, py::kw_only(), "correction"_a = py::none());
}

const Binding kReductionBinding([](Scopes& scopes) {
  const auto dim = "dim"_a = py::none(), keepdim = "keepdim"_a = false;
  for (const auto& [name, op] : {std::pair("sum", &sum), {"mean", &mean}, {"prod", &prod}}) {
    scopes.function_and_method(
        name,
        [op = op](const Tensor& x, const Dims& dims, bool keep, OptionalDType dtype) {
          return op(x, dims.value_or(Shape()), keep, dtype);
        },
        dim, keepdim, py::kw_only(), "dtype"_a = py::none());
  }
  for (const auto& [name, op] : {std::pair("amax", &amax),
                                 {"amin", &amin},
                                 {"any", &any},
                                 {"all", &all},
                                 {"logsumexp", &logsumexp},
                                 {"nansum", &nansum},
                                 {"nanmean", &nanmean}}) {
    scopes.function_and_method(
        name,
        [op = op](const Tensor& x, const Dims& dims, bool keep) {
          return op(x, dims.value_or(Shape()), keep);
        },
        dim, keepdim);
  }
  scopes.function_and_method("argmax", &argmax, dim, keepdim);
  scopes.function_and_method("argmin", &argmin, dim, keepdim);
  bind_spread(scopes, "var", &var);
  bind_spread(scopes, "std", &stddev);
  scopes.function_and_method(
      "count_nonzero",
      [](const Tensor& x, const Dims& dims) { return count_nonzero(x, dims.value_or(Shape())); },
      dim);
  for (const auto& [name, op] : {std::pair("cumsum", &cumsum), {"cumprod", &cumprod}})
    scopes.function_and_method(name, op, "dim"_a, py::kw_only(), "dtype"_a = py::none());
  scopes.root.def("vector_norm", &vector_norm);
  accept_numpy_keywords(scopes, {"sum", "mean", "prod", "amax", "amin", "any", "all", "logsumexp",
                                 "argmax", "argmin", "var", "std", "cumsum", "cumprod"});
});

}  // namespace
}  // namespace mezzo::python

#include "mezzo/ops/ordering.h"

#include "mezzo/ops/arithmetic.h"
#include "mezzo/ops/counting.h"
#include "mezzo/ops/reduction.h"
#include "mezzo/ops/running.h"
#include "mezzo/ops/view.h"
#include "mezzo/python/bindings/synonyms.h"

template <>
struct pybind11::detail::type_caster<mezzo::ValuesAndIndices> {
  PYBIND11_TYPE_CASTER(mezzo::ValuesAndIndices, const_name("mezzo._results.ValuesAndIndices"));
  static handle cast(const mezzo::ValuesAndIndices& pair, return_value_policy /*policy*/,
                     handle /*parent*/) {
    static const handle type =
        object(module_::import("mezzo._results").attr("ValuesAndIndices")).release();
    return type(pair.values, pair.indices).release();
  }
};

namespace mezzo::python {
namespace {

using Whole = Tensor (*)(const Tensor&);
using Along = ValuesAndIndices (*)(const Tensor&, int64_t, bool);
using Between = Tensor (*)(const Operand&, const Operand&);

void bind_selection(Scopes& scopes, const char* name, Whole whole, Along along,
                    Between between = nullptr) {
  scopes.function_and_method(name, whole);
  // Before the form with a dimension, which would take an integer tensor of one element for one.
  if (between != nullptr) {
    scopes.function_and_method(
        name, [between](const Tensor& a, const Tensor& b) { return between(a, b); }, "other"_a);
  }
  scopes.function_and_method(name, along, "dim"_a, "keepdim"_a = false);
}

const Binding kOrderingBinding([](Scopes& scopes) {
  bind_selection(scopes, "max", [](const Tensor& x) { return amax(x); }, &max, &maximum);
  bind_selection(scopes, "min", [](const Tensor& x) { return amin(x); }, &min, &minimum);
  bind_selection(
      scopes, "median", [](const Tensor& x) { return median(flatten(x), 0).values; }, &median);

  // Every sort is stable and every topk sorted, which meets either request.
  const auto last = "dim"_a = -1, descending = "descending"_a = false, stable = "stable"_a = false;
  scopes.function_and_method(
      "sort", [](const Tensor& x, int64_t dim, bool down, bool) { return sort(x, dim, down); },
      last, descending, stable);
  scopes.function_and_method(
      "argsort",
      [](const Tensor& x, int64_t dim, bool down, bool) { return argsort(x, dim, down); }, last,
      descending, stable);
  scopes.function_and_method(
      "topk",
      [](const Tensor& x, int64_t k, int64_t dim, bool largest, bool) {
        return topk(x, k, dim, largest);
      },
      "k"_a, last, "largest"_a = true, "sorted"_a = true);
  scopes.function_and_method("kthvalue", &kthvalue, "k"_a, last, "keepdim"_a = false);
  scopes.root.def("searchsorted", &searchsorted);
  scopes.function_and_method("cummax", &cummax, "dim"_a);
  scopes.function_and_method("cummin", &cummin, "dim"_a);
  scopes.function_and_method("logcumsumexp", &logcumsumexp, "dim"_a);
  scopes.function_and_method("quantile", &quantile, "q"_a, "dim"_a = py::none(),
                             "keepdim"_a = false);
  scopes.function("isin", &isin, "elements"_a, "test_elements"_a);
  accept_numpy_keywords(scopes, {"max", "min", "median", "sort", "argsort", "topk"});

  scopes.root.def("unique", [](const Tensor& x, bool with_inverse, bool with_counts) {
    const Unique found = unique(x, with_inverse, with_counts);
    Tensors results{found.values, found.inverse, found.counts};
    std::erase_if(results, [](const Tensor& result) { return !result.defined(); });
    return results;
  });
  scopes.function_and_method(
      "bincount",
      [](const Tensor& x, const OptionalTensor& weights, int64_t minlength) {
        return bincount(x, or_undefined(weights), minlength);
      },
      "weights"_a = py::none(), "minlength"_a = 0);
  scopes.nn_function("one_hot", &one_hot, "tensor"_a, "num_classes"_a = -1,
                     "Rows of zeros, each with a one at its label.");
});

}  // namespace
}  // namespace mezzo::python

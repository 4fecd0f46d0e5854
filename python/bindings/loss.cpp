#include "mezzo/ops/cross_entropy.h"
#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {
namespace {

LossReduction parse_reduction(const std::string& name) {
  if (name == "none") return LossReduction::kNone;
  if (name == "sum") return LossReduction::kSum;
  MEZZO_CHECK_AS(ValueError, name == "mean", "reduction must be 'none', 'mean' or 'sum', but is '",
                 name, "'");
  return LossReduction::kMean;
}

const Binding kBinding([](Scopes& scopes) {
  scopes.nn_function(
      "cross_entropy",
      [](const Tensor& logits, const Tensor& targets, int64_t ignore_index,
         const std::string& reduction) {
        return cross_entropy(logits, targets, {ignore_index, parse_reduction(reduction)});
      },
      "input"_a, "target"_a, py::kw_only(), "ignore_index"_a = -100, "reduction"_a = "mean");
});

}  // namespace
}  // namespace mezzo::python

#include "mezzo/ops/cross_entropy.h"
#include "mezzo/python/bindings/bindings.h"
#include "mezzo/python/bindings/loss_reduction.h"

namespace mezzo::python {
namespace {

template <class... Smoothing>
auto of_classes(decltype(&cross_entropy) loss) {
  return [loss](const Tensor& x, const Tensor& target, const OptionalTensor& weight,
                Retired size_average, int64_t ignore_index, Retired reduce, LossReduction reduction,
                Smoothing... smoothing) {
    return loss(x, target,
                {ignore_index, chosen_reduction(size_average, reduce, reduction),
                 or_undefined(weight), smoothing...});
  };
}

template <class Function, class... Arguments>
void bind_loss(Scopes& scopes, const char* name, const char* doc, Function function,
               const Arguments&... arguments) {
  scopes.nn_function(name, function, "input"_a, "target"_a, arguments..., doc);
}

const Binding kLossBinding([](Scopes& scopes) {
  scopes.nn.def("chosen_reduction", &chosen_reduction);
  const auto size_average = "size_average"_a = py::none(), reduce = "reduce"_a = py::none(),
             reduction = "reduction"_a = "mean", weight = "weight"_a = py::none(),
             ignore_index = "ignore_index"_a = -100;

  bind_loss(scopes, "mse_loss", "The squared difference.", after_retired(&mse_loss), size_average,
            reduce, reduction);
  bind_loss(scopes, "l1_loss", "The absolute difference.", after_retired(&l1_loss), size_average,
            reduce, reduction);
  bind_loss(scopes, "smooth_l1_loss", "The absolute difference, rounded off within beta of 0.",
            after_retired(&smooth_l1_loss), size_average, reduce, reduction, "beta"_a = 1.0);
  bind_loss(scopes, "huber_loss", "Half the squared difference, linear beyond delta.", &huber_loss,
            reduction, "delta"_a = 1.0);
  bind_loss(scopes, "kl_div", "The Kullback-Leibler divergence of log-probabilities from a target.",
            after_retired(&kl_div), size_average, reduce, reduction, "log_target"_a = false);
  bind_loss(scopes, "nll_loss", "Minus the log-probability of the target class.",
            of_classes(&nll_loss), weight, size_average, ignore_index, reduce, reduction);
  bind_loss(scopes, "cross_entropy",
            "The cross-entropy of logits and target classes or probabilities.",
            of_classes<double>(&cross_entropy), weight, size_average, ignore_index, reduce,
            reduction, "label_smoothing"_a = 0.0);
  bind_loss(
      scopes, "binary_cross_entropy", "The cross-entropy of yes-or-no probabilities.",
      [](const Tensor& x, const Tensor& target, const OptionalTensor& w, Retired a, Retired b,
         LossReduction how) {
        return binary_cross_entropy(x, target, or_undefined(w), chosen_reduction(a, b, how));
      },
      weight, size_average, reduce, reduction);
  bind_loss(
      scopes, "binary_cross_entropy_with_logits",
      "The cross-entropy of yes-or-no logits, without overflow.",
      [](const Tensor& x, const Tensor& target, const OptionalTensor& w, Retired a, Retired b,
         LossReduction how, const OptionalTensor& positive) {
        return binary_cross_entropy_with_logits(
            x, target, or_undefined(w), chosen_reduction(a, b, how), or_undefined(positive));
      },
      weight, size_average, reduce, reduction, "pos_weight"_a = py::none());
});

}  // namespace
}  // namespace mezzo::python

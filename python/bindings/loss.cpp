#include "mezzo/nn/loss.h"

#include "mezzo/python/bindings/special_fields.h"

template <>
struct pybind11::detail::type_caster<mezzo::LossReduction> {
  PYBIND11_TYPE_CASTER(mezzo::LossReduction, const_name("str"));
  static constexpr std::array<std::string_view, 4> kNames = {"none", "mean", "sum", "batchmean"};

  bool load(handle source, bool /*convert*/) {
    if (!isinstance<str>(source)) return false;
    const auto given = source.cast<std::string>();
    const auto* found = std::find(kNames.begin(), kNames.end(), given);
    MEZZO_CHECK_AS(ValueError, found != kNames.end(),
                   "reduction must be 'none', 'mean' or 'sum', but is '", given, "'");
    value = static_cast<mezzo::LossReduction>(found - kNames.begin());
    return true;
  }
  static handle cast(mezzo::LossReduction reduction, return_value_policy /*policy*/,
                     handle /*parent*/) {
    return str(kNames[static_cast<size_t>(reduction)]).release();
  }
};

namespace mezzo::python {
namespace {

using namespace mezzo::nn;

/// PyTorch's forerunners of `reduction`, which keep their places among the arguments.
using Retired = const py::object&;

void refuse(Retired size_average, Retired reduce) {
  check_default("size_average", size_average, py::none());
  check_default("reduce", reduce, py::none());
}

template <class... Settings>
auto after_retired(Tensor (*loss)(const Tensor&, const Tensor&, LossReduction, Settings...)) {
  return [loss](const Tensor& x, const Tensor& target, Retired size_average, Retired reduce,
                LossReduction reduction, Settings... settings) {
    refuse(size_average, reduce);
    return loss(x, target, reduction, settings...);
  };
}

template <class... Smoothing>
auto of_classes(decltype(&cross_entropy) loss) {
  return [loss](const Tensor& x, const Tensor& target, const OptionalTensor& weight,
                Retired size_average, int64_t ignore_index, Retired reduce, LossReduction reduction,
                Smoothing... smoothing) {
    refuse(size_average, reduce);
    return loss(x, target, {ignore_index, reduction, or_undefined(weight), smoothing...});
  };
}

/// Binds a loss as a layer and as a function.
template <class M, class Function, class... Arguments>
void bind_loss(Scopes& scopes, const char* layer, const char* name, const char* doc,
               std::vector<Field> fields, Function function, const Arguments&... arguments) {
  hide_options(bind_module<M, Loss>(scopes.nn, layer, doc, std::move(fields)),
               {"size_average", "reduce", "weight", "pos_weight"});
  scopes.nn_function(name, function, "input"_a, "target"_a, arguments..., doc);
}

const Binding kLossBinding([](Scopes& scopes) {
  py::class_<Loss, Module, std::shared_ptr<Loss>>(scopes.nn, "_Loss")
      .def("forward", &Loss::forward, "input"_a, "target"_a);
  const Field no_average = unsupported("size_average"), no_reduce = unsupported("reduce");
  const auto size_average = "size_average"_a = py::none(), reduce = "reduce"_a = py::none(),
             reduction = "reduction"_a = "mean", weight = "weight"_a = py::none(),
             ignore_index = "ignore_index"_a = -100;

  const std::vector plain{no_average, no_reduce, field("reduction", &LossOptions::reduction)};
  bind_loss<MSELoss>(scopes, "MSELoss", "mse_loss", "The squared difference.", plain,
                     after_retired(&mse_loss), size_average, reduce, reduction);
  bind_loss<L1Loss>(scopes, "L1Loss", "l1_loss", "The absolute difference.", plain,
                    after_retired(&l1_loss), size_average, reduce, reduction);
  bind_loss<SmoothL1Loss>(
      scopes, "SmoothL1Loss", "smooth_l1_loss",
      "The absolute difference, rounded off within beta of 0.",
      {no_average, no_reduce, field("reduction", &SmoothL1LossOptions::reduction),
       field("beta", &SmoothL1LossOptions::beta)},
      after_retired(&smooth_l1_loss), size_average, reduce, reduction, "beta"_a = 1.0);
  bind_loss<HuberLoss>(
      scopes, "HuberLoss", "huber_loss", "Half the squared difference, linear beyond delta.",
      {field("reduction", &HuberLossOptions::reduction), field("delta", &HuberLossOptions::delta)},
      &huber_loss, reduction, "delta"_a = 1.0);
  bind_loss<KLDivLoss>(scopes, "KLDivLoss", "kl_div",
                       "The Kullback-Leibler divergence of log-probabilities from a target.",
                       {no_average, no_reduce, field("reduction", &KLDivLossOptions::reduction),
                        field("log_target", &KLDivLossOptions::log_target)},
                       after_retired(&kl_div), size_average, reduce, reduction,
                       "log_target"_a = false);

  std::vector classes{tensor_field("weight", &CrossEntropyOptions::weight), no_average,
                      field("ignore_index", &CrossEntropyOptions::ignore_index), no_reduce,
                      field("reduction", &CrossEntropyOptions::reduction)};
  bind_loss<NLLLoss>(scopes, "NLLLoss", "nll_loss",
                     "Minus the log-probability of the target class.", classes,
                     of_classes(&nll_loss), weight, size_average, ignore_index, reduce, reduction);
  classes.push_back(field("label_smoothing", &CrossEntropyOptions::label_smoothing));
  bind_loss<CrossEntropyLoss>(scopes, "CrossEntropyLoss", "cross_entropy",
                              "The cross-entropy of logits and target classes or probabilities.",
                              classes, of_classes<double>(&cross_entropy), weight, size_average,
                              ignore_index, reduce, reduction, "label_smoothing"_a = 0.0);

  bind_loss<BCELoss>(
      scopes, "BCELoss", "binary_cross_entropy", "The cross-entropy of yes-or-no probabilities.",
      {tensor_field("weight", &BCELossOptions::weight), no_average, no_reduce,
       field("reduction", &BCELossOptions::reduction)},
      [](const Tensor& x, const Tensor& target, const OptionalTensor& w, Retired a, Retired b,
         LossReduction how) {
        refuse(a, b);
        return binary_cross_entropy(x, target, or_undefined(w), how);
      },
      weight, size_average, reduce, reduction);
  bind_loss<BCEWithLogitsLoss>(
      scopes, "BCEWithLogitsLoss", "binary_cross_entropy_with_logits",
      "The cross-entropy of yes-or-no logits, without overflow.",
      {tensor_field("weight", &BCEWithLogitsLossOptions::weight), no_average, no_reduce,
       field("reduction", &BCEWithLogitsLossOptions::reduction),
       tensor_field("pos_weight", &BCEWithLogitsLossOptions::pos_weight)},
      [](const Tensor& x, const Tensor& target, const OptionalTensor& w, Retired a, Retired b,
         LossReduction how, const OptionalTensor& positive) {
        refuse(a, b);
        return binary_cross_entropy_with_logits(x, target, or_undefined(w), how,
                                                or_undefined(positive));
      },
      weight, size_average, reduce, reduction, "pos_weight"_a = py::none());
});

}  // namespace
}  // namespace mezzo::python

// The functions of nn/ that are composed of ops.

#include "mezzo/core/copy.h"
#include "mezzo/nn/composite_layers.h"
#include "mezzo/nn/composite_losses.h"
#include "mezzo/nn/weight_norm.h"
#include "mezzo/python/bindings/loss_reduction.h"
#include "mezzo/python/bindings/per_axis.h"

namespace mezzo::python {
namespace {

void bind_weight_norms(Scopes& scopes) {
  scopes.function("norm_except_dim", &nn::norm_except_dim, "v"_a, "pow"_a = 2.0, "dim"_a = 0,
                  "The norm of each slice along a dimension; with -1, that of the whole tensor.");
  scopes.nn.def("weight_norm", &nn::weight_norm);
  scopes.nn.def("singular_vectors_for", [](const Tensor& weight, int64_t dim, double eps) {
    const auto vectors = nn::SingularVectors::for_weight(weight, dim, eps);
    return std::pair(vectors.left, vectors.right);
  });
  scopes.nn.def("spectral_norm", [](const Tensor& weight, const Tensor& left, const Tensor& right,
                                    int64_t dim, double eps, int64_t iterations, bool left_first) {
    const nn::SingularVectors vectors{left, right, dim, eps};
    vectors.improve(weight, iterations, left_first);
    return vectors.normalize(weight);
  });
}

void bind_composite_layers(Scopes& scopes) {
  scopes.nn_function(
      "bilinear",
      [](const Tensor& a, const Tensor& b, const Tensor& weight, const OptionalTensor& bias) {
        return nn::bilinear(a, b, weight, or_undefined(bias));
      },
      "input1"_a, "input2"_a, "weight"_a, "bias"_a = py::none(),
      "A map that is linear in each of two inputs.");
  scopes.nn_function("local_response_norm", &nn::local_response_norm, "input"_a, "size"_a,
                     "alpha"_a = 1e-4, "beta"_a = 0.75, "k"_a = 1.0,
                     "Divides by a power of the mean square of neighbouring channels.");
  for (const int axes : {1, 2, 3}) {
    scopes.nn_function(
        name_with_axes("max_unpool", axes),
        [axes](const Tensor& x, const Tensor& indices, const Shape& kernel,
               const std::optional<Shape>& stride, const Shape& padding,
               const std::optional<Shape>& size) {
          return nn::max_unpool(axes, x, indices, {kernel, stride, padding, size});
        },
        "input"_a, "indices"_a, "kernel_size"_a, "stride"_a = py::none(), "padding"_a = 0,
        "output_size"_a = py::none(), "Puts a pool's maxima back at their indices, among zeros.");
  }
}

void bind_pair_losses(Scopes& scopes) {
  const auto size_average = "size_average"_a = py::none(), reduce = "reduce"_a = py::none(),
             reduction = "reduction"_a = "mean";
  scopes.nn_function("pairwise_distance", &nn::pairwise_distance, "x1"_a, "x2"_a, "p"_a = 2.0,
                     "eps"_a = 1e-6, "keepdim"_a = false,
                     "The p-norm of the difference along the last dimension.");
  const auto of_pairs = [](decltype(&nn::margin_ranking_loss) loss) {
    return [loss](const Tensor& x, const Tensor& y, const Tensor& sign, double margin, Retired a,
                  Retired b, LossReduction how) {
      return loss(x, y, sign, margin, chosen_reduction(a, b, how));
    };
  };
  scopes.nn_function("margin_ranking_loss", of_pairs(&nn::margin_ranking_loss), "input1"_a,
                     "input2"_a, "target"_a, "margin"_a = 0.0, size_average, reduce, reduction,
                     "The hinge loss of the order of two scores.");
  scopes.nn_function("cosine_embedding_loss", of_pairs(&nn::cosine_embedding_loss), "input1"_a,
                     "input2"_a, "target"_a, "margin"_a = 0.0, size_average, reduce, reduction,
                     "Draws similar vectors together by their cosine, and others apart.");
  scopes.nn_function(
      "hinge_embedding_loss",
      [](const Tensor& x, const Tensor& sign, double margin, Retired a, Retired b,
         LossReduction how) {
        return nn::hinge_embedding_loss(x, sign, margin, chosen_reduction(a, b, how));
      },
      "input"_a, "target"_a, "margin"_a = 1.0, size_average, reduce, reduction,
      "The distance of a similar pair, or what that of another lacks of a margin.");
  scopes.nn_function(
      "triplet_margin_loss",
      [](const Tensor& anchor, const Tensor& positive, const Tensor& negative, double margin,
         double p, double eps, bool swap, Retired a, Retired b, LossReduction how) {
        const auto distance = [&](const Tensor& x, const Tensor& y) {
          return nn::pairwise_distance(x, y, p, eps);
        };
        return nn::triplet_loss(distance(anchor, positive), distance(anchor, negative),
                                swap ? distance(positive, negative) : Tensor(), margin,
                                chosen_reduction(a, b, how));
      },
      "anchor"_a, "positive"_a, "negative"_a, "margin"_a = 1.0, "p"_a = 2.0, "eps"_a = 1e-6,
      "swap"_a = false, size_average, reduce, reduction,
      "Wants an anchor nearer to a positive example than to a negative one, by a margin.");
  scopes.nn_function(
      "triplet_margin_with_distance_loss",
      [](const Tensor& anchor, const Tensor& positive, const Tensor& negative,
         const py::object& function, double margin, bool swap, LossReduction how) {
        const auto distance = [&](const Tensor& x, const Tensor& y) {
          return function.is_none() ? nn::pairwise_distance(x, y) : function(x, y).cast<Tensor>();
        };
        const Tensor near = distance(anchor, positive), far = distance(anchor, negative);
        return nn::triplet_loss(near, far, swap ? distance(positive, negative) : Tensor(), margin,
                                how);
      },
      "anchor"_a, "positive"_a, "negative"_a, py::kw_only(), "distance_function"_a = py::none(),
      "margin"_a = 1.0, "swap"_a = false, reduction, "triplet_margin_loss, with any distance.");
}

void bind_score_losses(Scopes& scopes) {
  const auto input = "input"_a, target = "target"_a;
  const auto size_average = "size_average"_a = py::none(), reduce = "reduce"_a = py::none(),
             reduction = "reduction"_a = "mean", weight = "weight"_a = py::none();
  scopes.nn_function("soft_margin_loss", after_retired(&nn::soft_margin_loss), input, target,
                     size_average, reduce, reduction,
                     "The logistic loss, for targets of 1 and -1.");
  scopes.nn_function("multilabel_margin_loss", after_retired(&nn::multilabel_margin_loss), input,
                     target, size_average, reduce, reduction,
                     "The hinge loss of each listed class against each other one.");
  scopes.nn_function(
      "multilabel_soft_margin_loss",
      [](const Tensor& x, const Tensor& y, const OptionalTensor& w, Retired a, Retired b,
         LossReduction how) {
        return nn::multilabel_soft_margin_loss(x, y, or_undefined(w), chosen_reduction(a, b, how));
      },
      input, target, weight, size_average, reduce, reduction,
      "The cross-entropy of yes-or-no logits, averaged over the classes.");
  scopes.nn_function(
      "multi_margin_loss",
      [](const Tensor& x, const Tensor& y, int64_t p, double margin, const OptionalTensor& w,
         Retired a, Retired b, LossReduction how) {
        return nn::multi_margin_loss(x, y, p, margin, or_undefined(w), chosen_reduction(a, b, how));
      },
      input, target, "p"_a = 1, "margin"_a = 1.0, weight, size_average, reduce, reduction,
      "The hinge loss of the target class against each other one.");
  scopes.nn_function(
      "gaussian_nll_loss",
      [](const Tensor& x, const Tensor& y, const Operand& variance, bool full, double eps,
         LossReduction how) {
        const Tensor spread = variance.tensor.defined()
                                  ? variance.tensor
                                  : filled({}, variance.scalar, x.dtype(), x.device());
        return nn::gaussian_nll_loss(x, y, spread, full, eps, how);
      },
      input, target, "var"_a, "full"_a = false, "eps"_a = 1e-6, reduction,
      "Minus the log-likelihood under a normal distribution of this mean and variance.");
  scopes.nn_function(
      "poisson_nll_loss",
      [](const Tensor& x, const Tensor& y, bool log_input, bool full, Retired a, double eps,
         Retired b, LossReduction how) {
        return nn::poisson_nll_loss(x, y, log_input, full, eps, chosen_reduction(a, b, how));
      },
      input, target, "log_input"_a = true, "full"_a = false, size_average, "eps"_a = 1e-8, reduce,
      reduction, "Minus the log-likelihood under a Poisson distribution of this rate.");
}

const Binding kLayerFunctionsBinding([](Scopes& scopes) {
  bind_weight_norms(scopes);
  bind_composite_layers(scopes);
  bind_pair_losses(scopes);
  bind_score_losses(scopes);
});

}  // namespace
}  // namespace mezzo::python

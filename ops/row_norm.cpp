#include "mezzo/ops/row_norm.h"

#include <cmath>
#include <limits>

#include "mezzo/autograd/higher_order.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/arithmetic.h"
#include "mezzo/ops/memory_format.h"
#include "mezzo/ops/norm_gradient.h"
#include "mezzo/ops/op.h"
#include "mezzo/ops/reduction.h"
#include "mezzo/ops/rows.h"
#include "mezzo/ops/view.h"

namespace mezzo {
namespace {

// They calculate in float32 either way. A 16-bit result saves the GEMMs that follow a cast.
const Op kLayerNorm("layer_norm", amp::Rule::kLow), kRmsNorm("rms_norm", amp::Rule::kLow);
const Op kNormalize("normalize");

Expr standardized(const Expr& x, const Expr& mean, const Expr& variance, const Expr& eps) {
  return (x - mean) * (1 / sqrt(variance + eps));
}

/// What the gradient of a layer norm needs. An RMS norm has no `mean`.
struct RowStatistics {
  Tensor mean, variance;
  double eps, per_element;

  /// Those of the weight and the bias, which have `shape`, and of the input.
  Tensors gradients(const Tensor& x, const Tensor& grad, const Tensor& weight, const Shape& shape,
                    const Needs& needs) const {
    const Operand gain = Operand::optional(weight, 1), centre = Operand::optional(mean, 0);
    Rows rows(x.shape(), variance.shape(), x.dtype(), x.device());
    Tensors grads(2);
    if (needs[0] || needs[1]) {
      Shape columns = shape;
      while (columns.size() < x.dim()) columns.insert(0, 1);
      const auto products = [](Expr v, Expr g, Expr m, Expr s, Expr e) {
        return std::array{g * standardized(v, m, s, e), g};
      };
      const Formula terms = formula(products, x, grad, centre, variance, eps);
      grads = needs[2] ? rows.column_sums(terms, columns) : sums_to(columns, terms);
      for (Tensor& sum : grads) sum = views::reshape(sum, shape);
    }
    if (!needs[2]) return grads;

    const auto projections = [](Expr v, Expr g, Expr w, Expr m, Expr s, Expr e) {
      return std::array{g * w, g * w * standardized(v, m, s, e)};
    };
    const Tensors means =
        rows.sums(formula(projections, x, grad, gain, centre, variance, eps), per_element);
    const auto remainder = [](Expr v, Expr g, Expr w, Expr m, Expr s, Expr e, Expr a, Expr b) {
      return standardized(g * w, a + standardized(v, m, s, e) * b, s, e);
    };
    grads.push_back(rows.finish(formula(remainder, x, grad, gain, centre, variance, eps,
                                        mean.defined() ? Operand(means[0]) : Operand(0), means[1]),
                                x.dtype()));
    return grads;
  }
};

Tensor row_norm(const Op& op, const Tensor& x, const Shape& shape, const Tensor& weight,
                const Tensor& bias, double eps) {
  op.check_floating(x);
  check_same_device(op.name, {x, weight, bias});
  const int first = x.dim() - shape.size();
  MEZZO_CHECK(
      !shape.empty() && first >= 0 && Shape(x.shape().begin() + first, x.shape().end()) == shape,
      op.name, ": input ", x.shape(), " must end in the normalized shape ", shape);
  for (const Tensor& parameter : {weight, bias}) {
    MEZZO_CHECK(!parameter.defined() || parameter.shape() == shape, op.name, ": a parameter ",
                parameter.shape(), " does not have the normalized shape ", shape);
  }
  Shape kept = x.shape();
  std::fill(kept.begin() + first, kept.end(), 1);

  Rows rows(x.shape(), kept, x.dtype(), x.device());
  RowStatistics statistics{.eps = eps, .per_element = 1 / static_cast<double>(shape.numel())};
  if (&op == &kLayerNorm) statistics.mean = rows.sum(value_of(x), statistics.per_element);
  const Operand centre = Operand::optional(statistics.mean, 0);
  statistics.variance = rows.sum(
      formula([](Expr v, Expr m) { return (v - m) * (v - m); }, x, centre), statistics.per_element);
  const auto affine = [](Expr v, Expr m, Expr s, Expr e, Expr w, Expr b) {
    return standardized(v, m, s, e) * w + b;
  };
  const Tensor y = rows.finish(formula(affine, x, centre, statistics.variance, eps,
                                       Operand::optional(weight, 1), Operand::optional(bias, 0)),
                               op.dtype_for(x));

  const auto backward = [statistics, shape, x = save(x), weight = save(weight)](
                            const Tensor& grad, const Needs& needs) {
    if (autograd::tape_backward()) {
      const auto [of_input, of_weight] = taped_norm_gradients(
          autograd::as_input(2, x.get()), grad,
          Operand::optional(autograd::as_input(0, weight.get()), 1), statistics.variance.shape(),
          statistics.eps, statistics.mean.defined());
      return Tensors{of_weight, grad, of_input};
    }
    return statistics.gradients(x.get(), grad, weight.get(), shape, needs);
  };
  return record(op.name, nominally_contiguous(y), {weight, bias, x}, backward);
}

}  // namespace

Tensor layer_norm(const Tensor& x, const Shape& normalized_shape, const Tensor& weight,
                  const Tensor& bias, double eps) {
  return row_norm(kLayerNorm, x, normalized_shape, weight, bias, eps);
}

Tensor rms_norm(const Tensor& x, const Shape& normalized_shape, const Tensor& weight,
                std::optional<double> eps) {
  const double precision = x.dtype() == kFloat64 ? std::numeric_limits<double>::epsilon()
                                                 : std::numeric_limits<float>::epsilon();
  return row_norm(kRmsNorm, x, normalized_shape, weight, {}, eps.value_or(precision));
}

Tensor normalize(const Tensor& x, double p, int64_t dim, double eps) {
  kNormalize.check_floating(x);
  MEZZO_CHECK_AS(ValueError, p > 0 && std::isfinite(p),
                 "normalize: p must be positive and finite, but is ", p);
  const int along = wrap_dim(kNormalize.name, dim, x.dim());
  if (x.dim() == 0) return view(normalize(view(x, {1}), p, 0, eps), {});

  const auto powers_of = [p](const Tensor& values) {
    return p == 2 ? formula([](Expr v) { return v * v; }, values)
                  : formula([](Expr v, Expr q) { return pow(abs(v), q); }, values, p);
  };
  Rows rows(x, along);
  const Tensor total = rows.sum(powers_of(x));
  const auto unit = [](Expr v, Expr s, Expr q, Expr e) { return v / maximum(pow(s, 1 / q), e); };
  const Tensor y = rows.finish(formula(unit, x, total, p, eps), kNormalize.dtype_for(x));
  return record(kNormalize.name, y, {x}, [=, saved = save(x)](const Tensor& grad) {
    const bool taped = autograd::tape_backward();
    const Tensor input = taped ? autograd::as_input(0, saved.get()) : saved.get();
    const Formula products = formula([](Expr v, Expr g) { return v * g; }, input, grad);
    const auto tangent = [](Expr v, Expr g, Expr dot, Expr s, Expr q, Expr e) {
      const Expr norm = pow(s, 1 / q);
      const Expr slope = where(q == 2, v, where(v == 0, 0, sign(v) * pow(abs(v), q - 1)));
      return where(norm < e, g / e, (g - slope * (dot / s)) / norm);
    };
    if (taped) {
      return autograd::taped_map(tangent, input, grad, autograd::taped_sum(total.shape(), products),
                                 autograd::taped_sum(total.shape(), powers_of(input)), p, eps);
    }
    Rows back(input, along);
    const Tensor overlap = back.sum(products);
    return back.finish(formula(tangent, input, grad, overlap, total, p, eps), input.dtype());
  });
}

Tensor cosine_similarity(const Tensor& a, const Tensor& b, int64_t dim, double eps) {
  const Shape shape = broadcast_shapes("cosine_similarity", a.shape(), b.shape());
  return sum(normalize(expand(a, shape), 2, dim, eps) * normalize(expand(b, shape), 2, dim, eps),
             {dim});
}

}  // namespace mezzo

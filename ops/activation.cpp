#include "mezzo/ops/activation.h"

#include <numbers>

#include "mezzo/ops/elementwise.h"
#include "mezzo/ops/view.h"

namespace mezzo {
namespace {

const Elementwise kRelu(
    "relu", Domain::kNumbers, [](Expr x) { return maximum(x, 0); },
    [](Expr g, Expr, Expr y) { return where(y <= 0, 0, g); });

Expr leaky(const Expr& x, const Expr& slope) { return where(x > 0, x, x * slope); }

// The slope is a number, or the weight of a PReLU.
const Elementwise kLeakyRelu("leaky_relu", Domain::kLikeFirst, leaky,
                             [](Expr g, Expr x, Expr slope) {
                               return std::array{where(x > 0, g, g * slope),
                                                 where(x > 0, 0, g * x)};
                             });
// Unless the slope is negative, the result tells the side, so the input need not be copied.
const Elementwise kLeakyReluInPlace("leaky_relu_", Domain::kLikeFirst, leaky,
                                    [](Expr g, Expr, Expr slope, Expr y) {
                                      return where(y > 0, g, g * slope);
                                    });

// ELU, CELU and SELU.
const Elementwise kElu(
    "elu", Domain::kReals,
    [](Expr x, Expr alpha, Expr gain, Expr rate) {
      return gain * where(x > 0, x, alpha * expm1(x * rate));
    },
    [](Expr g, Expr x, Expr alpha, Expr gain, Expr rate) {
      return g * gain * where(x > 0, 1, alpha * rate * exp(x * rate));
    });

constexpr double kDensityAtZero = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
const Elementwise kGelu(
    "gelu", Domain::kReals, [](Expr x) { return x * normal_cdf(x); },
    [](Expr g, Expr x) { return g * (normal_cdf(x) + x * kDensityAtZero * exp(-0.5 * x * x)); });

// (1 + tanh(u)) / 2 is sigmoid(2 u), which costs less and keeps its digits in the left tail.
constexpr double kLinearTerm = 4 * kDensityAtZero, kCubicTerm = 0.044715 * kLinearTerm;
Expr fitted_share(const Expr& x) { return sigmoid(x * (kLinearTerm + kCubicTerm * x * x)); }
const Elementwise kGeluTanh(
    "gelu_tanh", Domain::kReals, [](Expr x) { return x * fitted_share(x); },
    [](Expr g, Expr x) {
      const Expr s = fitted_share(x);
      return g * (s + s * (1 - s) * x * (kLinearTerm + 3 * kCubicTerm * x * x));
    });

const Elementwise kSilu(
    "silu", Domain::kReals, [](Expr x) { return x * sigmoid(x); },
    [](Expr g, Expr x) { return g * sigmoid(x) * (1 + x * (1 - sigmoid(x))); });

const Elementwise kMish(
    "mish", Domain::kReals, [](Expr x) { return x * tanh(log1p(exp(x))); },
    [](Expr g, Expr x) {
      const Expr t = tanh(log1p(exp(x)));
      return g * (t + x * sigmoid(x) * (1 - t * t));
    });

const Elementwise kSoftplus(
    "softplus", Domain::kReals,
    [](Expr x, Expr beta, Expr threshold) {
      return where(x * beta > threshold, x, log1p(exp(x * beta)) / beta);
    },
    [](Expr g, Expr x, Expr beta, Expr threshold) {
      return where(x * beta > threshold, g, g * sigmoid(x * beta));
    });

const Elementwise kSoftsign(
    "softsign", Domain::kReals, [](Expr x) { return x / (1 + abs(x)); },
    [](Expr g, Expr x) { return g / ((1 + abs(x)) * (1 + abs(x))); });

const Elementwise kLogSigmoid(
    "logsigmoid", Domain::kReals, [](Expr x) { return minimum(x, 0) - log1p(exp(-abs(x))); },
    [](Expr g, Expr x) { return g * sigmoid(-x); });

const Elementwise kHardtanh(
    "hardtanh", Domain::kLikeFirst,
    [](Expr x, Expr low, Expr high) { return minimum(maximum(x, low), high); },
    [](Expr g, Expr x, Expr low, Expr high) { return where(x <= low || x >= high, 0, g); });

Expr ramp(const Expr& x) { return minimum(maximum(x + 3, 0), 6) / 6; }
const Elementwise kHardsigmoid("hardsigmoid", Domain::kReals, ramp,
                               [](Expr g, Expr x) { return where(abs(x) < 3, g / 6, 0); });
const Elementwise kHardswish(
    "hardswish", Domain::kReals, [](Expr x) { return x * ramp(x); },
    [](Expr g, Expr x) { return where(x <= -3, 0, where(x < 3, g * (x / 3 + 0.5), g)); });

const Elementwise kGlu(
    "glu", Domain::kReals, [](Expr x, Expr gate) { return x * sigmoid(gate); },
    [](Expr g, Expr x, Expr gate) {
      const Expr s = sigmoid(gate);
      return std::array{g * s, g * x * s * (1 - s)};
    });

template <class... Settings>
Tensor activate(const Elementwise& op, bool inplace, const Tensor& x, const Settings&... settings) {
  return inplace ? op.in_place(x, settings...) : op(x, settings...);
}

}  // namespace

Tensor relu(const Tensor& x, bool inplace) { return activate(kRelu, inplace, x); }
const Tensor& relu_(const Tensor& x) { return kRelu.in_place(x); }
Tensor relu6(const Tensor& x, bool inplace) { return hardtanh(x, 0, 6, inplace); }

Tensor leaky_relu(const Tensor& x, double negative_slope, bool inplace) {
  kLeakyRelu.check_floating(x);
  return activate(inplace && negative_slope >= 0 ? kLeakyReluInPlace : kLeakyRelu, inplace, x,
                  negative_slope);
}

Tensor prelu(const Tensor& x, const Tensor& weight) {
  kLeakyRelu.check_floating(x);
  const int64_t channels = x.dim() > 1 ? x.size(1) : 1;
  MEZZO_CHECK(weight.dim() <= 1 && (weight.numel() == 1 || weight.numel() == channels),
              "prelu: input ", x.shape(), " has ", channels, " channels, but weight is ",
              weight.shape());
  const Shape ones = Shape::filled(x.dim(), 1);
  return kLeakyRelu(x, view(weight, x.dim() > 1 ? ones.with(1, weight.numel()) : ones));
}

Tensor elu(const Tensor& x, double alpha, bool inplace) {
  return activate(kElu, inplace, x, alpha, 1.0, 1.0);
}

Tensor celu(const Tensor& x, double alpha, bool inplace) {
  MEZZO_CHECK_AS(ValueError, alpha != 0, "celu: alpha must not be 0");
  return activate(kElu, inplace, x, alpha, 1.0, 1 / alpha);
}

Tensor selu(const Tensor& x, bool inplace) {
  // The fixed point of Klambauer, Unterthiner, Mayr and Hochreiter (2017).
  constexpr double kAlpha = 1.6732632423543772, kGain = 1.0507009873554805;
  return activate(kElu, inplace, x, kAlpha, kGain, 1.0);
}

Tensor gelu(const Tensor& x, std::string_view approximate) {
  MEZZO_CHECK_AS(ValueError, approximate == "none" || approximate == "tanh",
                 "gelu: approximate must be 'none' or 'tanh', but is '", approximate, "'");
  return approximate == "none" ? kGelu(x) : kGeluTanh(x);
}

Tensor silu(const Tensor& x, bool inplace) { return activate(kSilu, inplace, x); }
Tensor mish(const Tensor& x, bool inplace) { return activate(kMish, inplace, x); }
Tensor softplus(const Tensor& x, double beta, double threshold) {
  return kSoftplus(x, beta, threshold);
}
Tensor softsign(const Tensor& x) { return kSoftsign(x); }
Tensor logsigmoid(const Tensor& x) { return kLogSigmoid(x); }

Tensor hardtanh(const Tensor& x, double min_val, double max_val, bool inplace) {
  MEZZO_CHECK_AS(ValueError, min_val <= max_val, "hardtanh: min_val ", min_val,
                 " is above max_val ", max_val);
  return activate(kHardtanh, inplace, x, min_val, max_val);
}

Tensor hardsigmoid(const Tensor& x, bool inplace) { return activate(kHardsigmoid, inplace, x); }
Tensor hardswish(const Tensor& x, bool inplace) { return activate(kHardswish, inplace, x); }

Tensor glu(const Tensor& x, int64_t dim) {
  const int along = wrap_dim(kGlu.name, dim, x.dim());
  MEZZO_CHECK(x.dim() > 0 && x.size(along) % 2 == 0, "glu: dimension ", dim, " of input ",
              x.shape(), " must have an even size");
  const int64_t half = x.size(along) / 2;
  return kGlu(narrow(x, along, 0, half), narrow(x, along, half, half));
}

}  // namespace mezzo

#include "mezzo/nn/init.h"

#include <cmath>
#include <numbers>
#include <numeric>

#include "mezzo/core/copy.h"
#include "mezzo/core/map.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/join.h"
#include "mezzo/ops/logic.h"
#include "mezzo/ops/math.h"
#include "mezzo/ops/op.h"
#include "mezzo/ops/ordering.h"

namespace mezzo::nn::init {
namespace {

using std::numbers::sqrt2, std::numbers::sqrt3;

void check_rank(const char* op, const Tensor& x) {
  MEZZO_CHECK_AS(ValueError, x.dim() >= 2, op, ": expected at least two dimensions, but got ",
                 x.shape());
}

/// A deviation of 0 suits a weight without elements.
double deviation_for(double gain, double fan) { return fan > 0 ? gain / std::sqrt(fan) : 0; }

double xavier_deviation(const Tensor& x, double gain) {
  const Fans fans = fans_of(x);
  return deviation_for(gain, static_cast<double>(fans.in + fans.out) / 2);
}

double kaiming_deviation(const Tensor& x, double slope, std::string_view mode,
                         std::string_view nonlinearity) {
  MEZZO_CHECK_AS(ValueError, mode == "fan_in" || mode == "fan_out",
                 "init: mode must be 'fan_in' or 'fan_out', but is '", mode, "'");
  const Fans fans = fans_of(x);
  return deviation_for(calculate_gain(nonlinearity, slope),
                       static_cast<double>(mode == "fan_in" ? fans.in : fans.out));
}

/// Modified Gram-Schmidt, which turns Gaussian rows into a uniformly random orthonormal set.
void orthonormalise(std::vector<double>& values, int64_t length, double gain) {
  const auto dot = [length](const double* a, const double* b) {
    return std::transform_reduce(a, a + length, b, 0.0);
  };
  double* const end = values.data() + values.size();
  for (double* row = values.data(); row != end; row += length) {
    const double square = dot(row, row);
    for (double* later = row + length; later != end; later += length) {
      const double overlap = dot(row, later) / square;
      for (int64_t i = 0; i < length; ++i) later[i] -= overlap * row[i];
    }
    const double scale = gain / std::sqrt(square);
    for (int64_t i = 0; i < length; ++i) row[i] *= scale;
  }
}

}  // namespace

double calculate_gain(std::string_view nonlinearity, double slope) {
  if (nonlinearity == "relu") return sqrt2;
  if (nonlinearity == "leaky_relu") return std::sqrt(2 / (1 + slope * slope));
  if (nonlinearity == "tanh") return 5.0 / 3;
  if (nonlinearity == "selu") return 0.75;
  for (const char* name : {"linear", "sigmoid", "conv1d", "conv2d", "conv3d", "conv_transpose1d",
                           "conv_transpose2d", "conv_transpose3d"}) {
    if (nonlinearity == name) return 1;
  }
  fail<ValueError>("calculate_gain: the nonlinearity '", nonlinearity, "' is not known");
}

Fans fans_of(const Tensor& weight) {
  check_rank("init", weight);
  return {weight.shape().with(0, 1).numel(), weight.shape().with(1, 1).numel()};
}

Tensor constant_(const Tensor& x, Scalar value) {
  fill(x, value);
  return x;
}
Tensor zeros_(const Tensor& x) { return constant_(x, 0); }
Tensor ones_(const Tensor& x) { return constant_(x, 1); }

Tensor eye_(const Tensor& x) {
  MEZZO_CHECK_AS(ValueError, x.dim() == 2, "eye_: expected a matrix, but got ", x.shape());
  fill(x, 0);
  fill(x.alias({{std::min(x.size(0), x.size(1))}, {x.stride(0) + x.stride(1)}, x.layout().offset}),
       1);
  return x;
}

Tensor uniform_(const Tensor& x, double low, double high, const OptionalGenerator& generator) {
  mezzo::uniform_(x.detach(), low, high, generator);
  return x;
}

Tensor normal_(const Tensor& x, double mean, double deviation, const OptionalGenerator& generator) {
  mezzo::normal_(x.detach(), mean, deviation, generator);
  return x;
}

Tensor trunc_normal_(const Tensor& x, double mean, double deviation, double low, double high,
                     const OptionalGenerator& generator) {
  check_floating("trunc_normal_", x);
  MEZZO_CHECK_AS(ValueError, deviation > 0 && low <= high,
                 "trunc_normal_: expected a positive deviation and ordered limits, but got ",
                 deviation, ", ", low, " and ", high);
  const auto level = [&](double limit) {
    constexpr double kMost = 1 - 1e-15;  // The inverse is infinite at 1.
    return std::clamp(std::erf((limit - mean) / (deviation * sqrt2)), -kMost, kMost);
  };
  const Tensor levels = init::uniform_(empty_like(x, kFloat64), level(low), level(high), generator);
  const auto quantile = [](Expr z, Expr centre, Expr spread, Expr least, Expr most) {
    return minimum(maximum(centre + spread * z, least), most);
  };
  store(x, formula(quantile, erfinv(levels), mean, deviation * sqrt2, low, high));
  return x;
}

Tensor xavier_uniform_(const Tensor& x, double gain, const OptionalGenerator& generator) {
  const double bound = sqrt3 * xavier_deviation(x, gain);
  return init::uniform_(x, -bound, bound, generator);
}

Tensor xavier_normal_(const Tensor& x, double gain, const OptionalGenerator& generator) {
  return init::normal_(x, 0, xavier_deviation(x, gain), generator);
}

Tensor kaiming_uniform_(const Tensor& x, double slope, std::string_view mode,
                        std::string_view nonlinearity, const OptionalGenerator& generator) {
  const double bound = sqrt3 * kaiming_deviation(x, slope, mode, nonlinearity);
  return init::uniform_(x, -bound, bound, generator);
}

Tensor kaiming_normal_(const Tensor& x, double slope, std::string_view mode,
                       std::string_view nonlinearity, const OptionalGenerator& generator) {
  return init::normal_(x, 0, kaiming_deviation(x, slope, mode, nonlinearity), generator);
}

Tensor orthogonal_(const Tensor& x, double gain, const OptionalGenerator& generator) {
  check_rank("orthogonal_", x);
  if (x.numel() == 0) return x;
  const int64_t rows = x.size(0), columns = x.numel() / rows;
  const Shape wide{std::min(rows, columns), std::max(rows, columns)};
  auto values =
      to_vector<double>(init::normal_(empty(wide, kFloat64, x.device()), 0, 1, generator));
  orthonormalise(values, wide[1], gain);
  const Tensor basis = views::reshape(tensor(values), wide);
  copy(x, views::reshape(rows > columns ? views::transposed(basis) : basis, x.shape()));
  return x;
}

Tensor dirac_(const Tensor& x, int64_t groups) {
  MEZZO_CHECK_AS(ValueError, x.dim() >= 3 && groups > 0 && x.size(0) % groups == 0,
                 "dirac_: expected filters [out, in, ...] whose outputs divide into ", groups,
                 " groups, but got ", x.shape());
  Tensor centre = zeros_(x).detach();
  while (centre.dim() > 2) centre = views::select(centre, 2, centre.size(2) / 2);
  for (const Tensor& group : chunk(centre, groups)) eye_(group);
  return x;
}

Tensor sparse_(const Tensor& x, double sparsity, double deviation,
               const OptionalGenerator& generator) {
  MEZZO_CHECK_AS(ValueError, x.dim() == 2, "sparse_: expected a matrix, but got ", x.shape());
  const Tensor lots = init::uniform_(empty(x.shape(), kFloat32, x.device()), 0, 1, generator);
  const auto zeros = static_cast<int64_t>(std::ceil(sparsity * static_cast<double>(x.size(0))));
  init::normal_(x, 0, deviation, generator);
  masked_fill_(x.detach(), argsort(lots, 0) < zeros, 0);
  return x;
}

void affine_layer_(const Tensor& weight, const Tensor& bias) {
  const double bound = weight.numel() > 0 ? 1 / std::sqrt(weight.numel() / weight.size(0)) : 0;
  init::uniform_(weight, -bound, bound);
  if (bias.defined()) init::uniform_(bias, -bound, bound);
}

void recurrent_layer_(const Tensors& parameters, int64_t hidden_size) {
  const double bound = hidden_size > 0 ? 1 / std::sqrt(hidden_size) : 0;
  for (const Tensor& parameter : parameters) init::uniform_(parameter, -bound, bound);
}

}  // namespace mezzo::nn::init

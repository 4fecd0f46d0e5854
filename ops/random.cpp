#include "mezzo/ops/random.h"

#include "mezzo/core/dispatch.h"
#include "mezzo/core/map.h"
#include "mezzo/ops/convert.h"
#include "mezzo/ops/elementwise.h"

namespace mezzo {
namespace {

const Elementwise kDropout(
    "dropout", Domain::kLikeFirst,
    [](Expr x, Expr noise, Expr p, Expr scale) { return x * where(noise >= p, scale, 0); },
    [](Expr g, Expr, Expr noise, Expr p, Expr scale) { return g * where(noise >= p, scale, 0); });

Generator generator_for(const char* op, const Tensor& x, const OptionalGenerator& generator) {
  if (!generator) return default_generator(x.device());
  MEZZO_CHECK(generator->device() == x.device(), op, ": the generator is on ", generator->device(),
              ", but the tensor is on ", x.device());
  return *generator;
}

Operands dropout_operands(const Tensor& x, double p) {
  kDropout.check_floating(x);
  return {x, default_generator(x.device()).draw(), p, p < 1 ? 1 / (1 - p) : 0.0};
}

}  // namespace

const Tensor& uniform_(const Tensor& x, double low, double high,
                       const OptionalGenerator& generator) {
  check_floating("uniform_", x);
  MEZZO_CHECK(low <= high, "uniform_: the range from ", low, " to ", high, " is empty");
  // Noise is cut to what the type holds, as rounding could otherwise carry it up to 1.
  const auto scaled = [](Expr noise, Expr levels, Expr unit, Expr origin, Expr width) {
    return origin + floor(noise * levels) * unit * width;
  };
  const auto levels = static_cast<double>(largest_count(x.dtype()));
  Formula values = formula(scaled, generator_for("uniform_", x, generator).draw(), levels,
                           1 / levels, low, high - low);
  values.compute = compute_type(x.dtype());
  return overwrite("uniform_", x, std::move(values));
}

const Tensor& normal_(const Tensor& x, double mean, double deviation,
                      const OptionalGenerator& generator) {
  check_floating("normal_", x);
  MEZZO_CHECK(deviation >= 0, "normal_: the standard deviation must not be negative, but is ",
              deviation);
  const auto shifted = [](Expr radius, Expr angle, Expr centre, Expr spread) {
    return centre + spread * box_muller(radius, angle);
  };
  const Generator source = generator_for("normal_", x, generator);
  const Operand radius = source.draw(), angle = source.draw();
  Formula values = formula(shifted, radius, angle, mean, deviation);
  values.compute = compute_type(x.dtype());
  return overwrite("normal_", x, std::move(values));
}

const Tensor& random_(const Tensor& x, int64_t low, int64_t high,
                      const OptionalGenerator& generator) {
  int64_t range = 0;
  MEZZO_CHECK(low < high && !__builtin_sub_overflow(high, low, &range), "randint: the range from ",
              low, " to ", high, " is empty or wider than 2^63");
  MEZZO_CHECK(is_floating(x.dtype()) ||
                  (low >= least_integer(x.dtype()) && high - 1 <= largest_count(x.dtype())),
              "randint: ", x.dtype(), " cannot hold the range from ", low, " to ", high);
  const auto in_range = [](Expr upper, Expr lower, Expr origin, Expr count) {
    return origin + fmod((upper & 0x7FFFFFFF) * 0x1p32 + lower, count);
  };
  const Generator source = generator_for("randint", x, generator);
  const Operand upper = source.draw(), lower = source.draw();
  Formula values = formula(in_range, upper, lower, low, range);
  values.compute = kInt64;
  return overwrite("randint", x, std::move(values));
}

const Tensor& exponential_(const Tensor& x, double rate, const OptionalGenerator& generator) {
  check_floating("exponential_", x);
  MEZZO_CHECK(rate > 0, "exponential_: the rate must be positive, but is ", rate);
  Formula values =
      formula([](Expr noise, Expr lambda) { return maximum(-log1p(-noise), 0x1p-24) / lambda; },
              generator_for("exponential_", x, generator).draw(), rate);
  values.compute = compute_type(x.dtype());
  return overwrite("exponential_", x, std::move(values));
}

const Tensor& bernoulli_(const Tensor& x, const Operand& p, const OptionalGenerator& generator) {
  if (p.is_tensor()) {
    const auto valid = [](Expr chance) { return chance >= 0 && chance <= 1; };
    dispatch(prim::Assert{reduce_to({}, prim::Reduction::kProduct, formula(valid, p), kBool),
                          "bernoulli: every probability must be from 0 to 1"});
  } else {
    check_probability("bernoulli", p.scalar.to<double>());
  }
  Formula values = formula([](Expr noise, Expr chance) { return noise < chance; },
                           generator_for("bernoulli", x, generator).draw(), p);
  values.compute = kFloat32;
  return overwrite("bernoulli", x, std::move(values));
}

Tensor rand(const Shape& shape, DType dtype, Device device) {
  return uniform_(empty(shape, dtype, device));
}
Tensor randn(const Shape& shape, DType dtype, Device device) {
  return normal_(empty(shape, dtype, device));
}
Tensor randint(int64_t low, int64_t high, const Shape& shape, DType dtype, Device device) {
  return random_(empty(shape, dtype, device), low, high);
}

void check_probability(const char* op, double p) {
  MEZZO_CHECK_AS(ValueError, p >= 0 && p <= 1, op, ": the probability must be from 0 to 1, but is ",
                 p);
}

Tensor dropout(const Tensor& x, double p, bool training) {
  check_probability(kDropout.name, p);
  return training && p > 0 ? kDropout(dropout_operands(x, p)) : x;
}

const Tensor& dropout_(const Tensor& x, double p, bool training) {
  check_probability(kDropout.name, p);
  if (training && p > 0) kDropout.in_place(dropout_operands(x, p));
  return x;
}

}  // namespace mezzo

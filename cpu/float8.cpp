#include <bit>
#include <cmath>

#include "mezzo/core/copy.h"
#include "mezzo/core/float8_scale.h"
#include "mezzo/core/services/service.h"
#include "mezzo/core/views.h"
#include "mezzo/cpu/primitives.h"

namespace mezzo::cpu {
namespace {

/// Nothing is faster here. Every layer is emulated, so that small tests show what 8 bits do.
struct Float8Emulation : prim::Float8Support {
  bool speeds_up(int64_t /*rows*/, int64_t /*inputs*/, int64_t /*outputs*/) override {
    return true;
  }
};

const Offer<prim::Float8Support> kFloat8Offer(DeviceType::kCPU,
                                              [](Device) -> std::shared_ptr<prim::Float8Support> {
                                                return std::make_shared<Float8Emulation>();
                                              });

constexpr auto kScaled = [](Expr x, Expr factor) { return x * factor; };

void cast_to_float8(const Tensor& x, const prim::Float8Matrix& target) {
  const Tensor amax = empty({1, 1});
  run(prim::Reduce{
      prim::Reduction::kMax, formula([](Expr v) { return abs(v); }, x), x.shape(), {amax}});
  const auto bits = std::bit_cast<unsigned>(std::abs(*static_cast<const float*>(amax.data())));
  const int exponent = float8_exponent(bits, target.dtype() == kFloat8E5M2);
  run(prim::Map{value_of(bits < kInfinityBits ? std::ldexp(1.0, exponent) : std::nan("")),
                {target.scale}});
  const Formula scaled = formula(kScaled, x, std::ldexp(1.0, -exponent));
  if (target.values.defined()) run(prim::Map{scaled, {target.values}});
  if (!target.transposed.defined()) return;
  run(prim::Map{value_of(0.0), {target.transposed}});
  run(prim::Map{scaled, {views::corner(views::transposed(target.transposed), x.shape())}});
}

}  // namespace

void run(const prim::Quantize& work) {
  prim::Map all{work.formula, work.stored};
  while (all.outputs.size() < work.formula.program->results().size())
    all.outputs.push_back(empty(work.shape));
  run(all);
  auto result = all.outputs.begin() + std::ssize(work.stored);
  for (const prim::Float8Matrix& target : work.casts) cast_to_float8(*result++, target);
  for (const Tensor& sums : work.column_sums) {
    run(prim::Reduce{
        prim::Reduction::kSum, value_of(*result++), work.shape, {views::unsqueeze(sums, 0)}});
  }
}

void run(const prim::ScaledMatmul& scaled) {
  const auto widened = [](const Tensor& x, const Tensor& scale) {
    Tensor wide = empty_like(x, kFloat32);
    run(prim::Map{formula(kScaled, cast(x, kFloat32), scale), {wide}});
    return wide;
  };
  prim::Matmul gemm = scaled.gemm;
  gemm.a = widened(gemm.a, scaled.a_scale);
  gemm.b = widened(gemm.b, scaled.b_scale);
  run(gemm);
}

}  // namespace mezzo::cpu

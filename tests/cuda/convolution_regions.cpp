#include "mezzo/tests/cuda/convolution_regions.h"

#include "mezzo/core/channels_last.h"
#include "mezzo/core/map.h"
#include "mezzo/cuda/conv/flat_formula.h"

namespace mezzo::testing {

using prim::Convolution;
using Pass = prim::ConvolutionPass;

Tensors whole_numbers_for(Pass pass, const Convolution& c) {
  const Tensor& result = c.result(pass);
  const auto like = [&](DType dtype) {
    return channels_last::packed(randn(result.shape()), dtype);
  };
  Tensors inputs{c.input,
                 c.weight,
                 c.output,
                 like(result.dtype()),
                 like(kFloat32),
                 randn({1, result.size(1), 1, 1, 1}),
                 randn({result.size(0), result.size(1), 1, 1, 1})};
  for (Tensor& x : inputs) x = map([](Expr value) { return round(value); }, x);
  return inputs;
}

prim::Region region_for(Pass pass, const Convolution& c, const Tensors& x, Ending ending) {
  prim::Region region = cuda::region_of_pass(pass, c);
  const Tensor& y = c.result(pass);
  const auto sums = [&](int64_t samples, DType dtype) {
    return channels_last::empty({samples, y.size(1), 1, 1, 1}, dtype, y.device());
  };
  if (ending == Ending::kNone) {
    region.stored = {empty_like(y)};
  } else if (ending == Ending::kAffine) {
    const auto affine = [](Expr v, Expr other, Expr bias) { return v * other + bias; };
    region.epilogue = formula(affine, y, x[3], x[5]);
    region.stored = {empty_like(y, kFloat32)};
  } else if (ending == Ending::kMoments) {
    region.epilogue = formula([](Expr v) { return std::array{v, v * v}; }, y);
    region.column_sums = {sums(1, kFloat64), sums(1, kFloat64)};
  } else if (ending == Ending::kMaskedSums) {
    const auto masked = [](Expr v, Expr other, Expr wide, Expr mean) {
      const Expr g = where(other > 0, v + other, 0);
      return std::array{g, g * (wide - mean), g};
    };
    region.epilogue = formula(masked, y, x[3], x[4], x[5]);
    region.stored = {empty_like(y)};
    region.column_sums = {sums(1, kFloat32), sums(1, kFloat32)};
    region.keeps_subject = false;
  } else {
    const auto shifted = [](Expr v, Expr keep, Expr shift) {
      return std::array{v + shift, keep * (v + shift)};
    };
    const Tensor keep = empty_like(y, kBool);
    store(keep, formula([](Expr v) { return v > 0; }, x[3]));
    region.epilogue = formula(shifted, y, keep, x[6]);
    region.stored = {empty_like(y, kFloat32)};
    region.column_sums = {sums(y.size(0), kFloat32)};
  }
  return region;
}

void divide_sums(prim::Region& region, int64_t parts) {
  for (Tensor& sums : region.column_sums)
    sums = channels_last::empty(sums.shape().with(2, parts), sums.dtype(), sums.device());
}

Tensors results_of_region(const prim::Region& region) {
  Tensors results = region.stored;
  for (const Tensor& sums : region.column_sums)
    results.push_back(sum_to(sums.shape().with(2, 1), value_of(sums), sums.dtype()));
  results.insert(results.end(), region.prologue.outputs.begin(), region.prologue.outputs.end());
  if (region.keeps_subject) results.push_back(region.subject());
  return results;
}

}  // namespace mezzo::testing

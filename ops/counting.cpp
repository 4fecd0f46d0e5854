#include "mezzo/ops/counting.h"

#include "mezzo/core/copy.h"
#include "mezzo/core/lookup.h"
#include "mezzo/core/map.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/index.h"
#include "mezzo/ops/keeping_op.h"
#include "mezzo/ops/ordering.h"
#include "mezzo/ops/picking.h"
#include "mezzo/ops/reduction.h"
#include "mezzo/ops/scan.h"

namespace mezzo {
namespace {

const KeepingOp kUnique("unique"), kBincount("bincount"), kOneHot("one_hot");

int64_t bins_for(const Tensor& x) {
  if (x.numel() == 0) return 0;
  return std::clamp<int64_t>(amax(x).item<int64_t>(), 0, int64_t{1} << 62) + 1;
}

}  // namespace

Unique unique(const Tensor& x, bool with_inverse, bool with_counts) {
  const int64_t count = x.numel();
  const auto [sorted, origins] = sort(views::reshape(x, {count}));
  const Tensor starts_run = filled({count}, true, kBool, x.device());
  if (count > 1) {
    store(views::slice(starts_run, 0, 1, count - 1),
          formula([](Expr a, Expr b) { return a != b; }, views::slice(sorted, 0, 1, count - 1),
                  views::slice(sorted, 0, 0, count - 1)));
  }
  Unique found{index(sorted, {starts_run})};
  if (!with_inverse && !with_counts) return found;
  const Tensor runs = map([](Expr started) { return started - 1; }, cumsum(starts_run, 0));
  if (with_inverse) {
    found.inverse =
        views::reshape(put_(empty_like(runs), {kUnique.name, 0, origins}, runs, false), x.shape());
  }
  if (with_counts) found.counts = bincount(runs);
  return found;
}

Tensor bincount(const Tensor& x, const Tensor& weights, int64_t minlength) {
  MEZZO_CHECK(x.dim() == 1 && category(x.dtype()) == category(kInt64),
              "bincount: expected a vector of integers, but got ", describe(x));
  MEZZO_CHECK(!weights.defined() || weights.shape() == x.shape(), "bincount: weights ",
              weights.shape(), " do not fit input ", x.shape());
  MEZZO_CHECK(minlength >= 0, "bincount: minlength must not be negative, but is ", minlength);
  DType dtype = kInt64;
  if (weights.defined()) dtype = weights.dtype() == kFloat32 ? kFloat32 : kFloat64;
  return put_(filled({std::max(bins_for(x), minlength)}, 0, dtype, x.device()),
              {kBincount.name, 0, cast(x, kInt64)},
              weights.defined() ? Operand(weights.detach()) : Operand(1), /*accumulate=*/true);
}

Tensor one_hot(const Tensor& labels, int64_t classes) {
  check_index_dtype(kOneHot.name, labels);
  MEZZO_CHECK(classes > 0 || (classes == -1 && labels.numel() > 0),
              "one_hot: num_classes must be positive, or -1 with some labels, but is ", classes);
  Shape shape = labels.shape();
  shape.push_back(classes == -1 ? bins_for(labels) : classes);
  return put_(filled(shape, 0, kInt64, labels.device()),
              {kOneHot.name, labels.dim(), views::unsqueeze(labels, labels.dim())}, 1, false);
}

}  // namespace mezzo

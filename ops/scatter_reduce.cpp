#include "mezzo/ops/scatter_reduce.h"

#include "mezzo/autograd/higher_order.h"
#include "mezzo/core/lookup.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/arithmetic.h"
#include "mezzo/ops/convert.h"
#include "mezzo/ops/creation.h"
#include "mezzo/ops/gather.h"
#include "mezzo/ops/join.h"
#include "mezzo/ops/keeping_op.h"
#include "mezzo/ops/logic.h"
#include "mezzo/ops/running.h"
#include "mezzo/ops/view.h"

namespace mezzo {
namespace {

const KeepingOp kScatterReduce("scatter_reduce"), kIndexReduce("index_reduce");

/// Sends values along one dimension of a tensor of `shape`.
struct Destinations {
  /// How many values each place gets.
  Tensor counts() const {
    return scatter_add_(zeros(shape, kInt64, index.device()), dim, index, 1);
  }
  Tensor sums(const Tensor& values) const {
    return scatter_add_(zeros(shape, values.dtype(), index.device()), dim, index, values);
  }

  /// Sorts the values by their places, so that a scan can combine each run of them. That needs no
  /// atomic operations, and so has one result.
  Tensor combined(const Tensor& values, Tensor (*combine)(const Operand&, const Operand&)) const {
    const int64_t length = index.size(dim);
    if (length == 0) return sums(values);
    const ValuesAndIndices order = sort(index, dim);
    const Tensor& places = order.values;
    const auto continues = [&](int64_t distance) {
      return eq(narrow(places, dim, 0, length - distance),
                narrow(places, dim, distance, length - distance));
    };
    const Tensor running =
        scan_by_doubling(gather(values, dim, order.indices), dim,
                         [&](const Tensor& a, const Tensor& b, int64_t distance) {
                           return where(continues(distance), combine(a, b), b);
                         });
    const Tensor at_end = zeros(places.shape().with(dim, 1), kBool, places.device());
    return scatter_add_(zeros(shape, values.dtype(), index.device()), dim, places,
                        masked_fill(running, cat({continues(1), at_end}, dim), 0));
  }

  Tensor extremes(const Tensor& values, bool largest) const {
    Tensor best =
        largest ? combined(values.detach(), &maximum) : combined(values.detach(), &minimum);
    if (!needs_tape({values})) return best;
    // The mean of the values that attain an extreme has the gradient that is wanted.
    const Tensor loses = ne(values, gather(best, dim, index));
    const Tensor ties = sums(logical_not(loses).to(kInt64));
    const Tensor mean = sums(masked_fill(values, loses, 0)) / clamp(ties, 1);
    return autograd::with_producer(best, autograd::edge_of(mean));
  }

  Shape shape;
  int dim;
  Tensor index;
};

Tensor reduced_at(const Destinations& places, const Tensor& values, std::string_view reduce) {
  if (reduce == "sum") return places.sums(values);
  if (reduce == "prod") return places.combined(values, &mul);
  if (reduce != "mean") return places.extremes(values, reduce == "amax");
  const Tensor sums = places.sums(values), counts = clamp(places.counts(), 1);
  return is_floating(values.dtype()) ? sums / counts : floor_divide(sums, counts);
}

}  // namespace

Tensor scatter_reduce(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source,
                      std::string_view reduce, bool include_self) {
  constexpr std::array<std::string_view, 5> kReductions = {"sum", "prod", "mean", "amax", "amin"};
  MEZZO_CHECK(std::ranges::count(kReductions, reduce) > 0,
              "scatter_reduce: reduce must be sum, prod, mean, amax or amin, but is '", reduce,
              "'");
  const DType dtype = x.dtype(), wide = compute_type(kScatterReduce.dtype_for({x, source}));
  const int d = wrap_dim(kScatterReduce.name, dim, x.dim());
  if (x.dim() == 0)
    return squeeze(
        scatter_reduce(flatten(x), 0, flatten(index), flatten(source), reduce, include_self));
  if (index.numel() == 0) return clone(x);
  MEZZO_CHECK(index.dim() == x.dim() && source.dim() == x.dim(), "scatter_reduce: input ",
              x.shape(), ", index ", index.shape(), " and source ", source.shape(),
              " must have one rank");
  if (include_self && reduce == "sum")
    return scatter_add_(nominally_contiguous(clone(x)), d, index, source);

  // An index may be smaller than the other two, and then speaks for their leading corners.
  const Tensor result = clone(x.to(wide), MemoryFormat::kContiguous);
  Tensor part = result, values = source.to(wide), positions = index;
  for (int other = 0; other < x.dim(); ++other) {
    const int64_t size = index.size(other);
    if (size != values.size(other)) values = narrow(values, other, 0, size);
    if (size != part.size(other) && other != d) part = narrow(part, other, 0, size);
  }
  if (include_self) {
    const Tensor own = arange(0, x.size(d), 1, index.dtype(), x.device());
    positions = cat({slice_positions(own, part.shape(), d), index}, d);
    values = cat({part, values}, d);
  }
  const Destinations places{part.shape(), d, positions};
  Tensor reduced = reduced_at(places, values, reduce);
  if (!include_self) reduced = where(places.counts() > 0, reduced, part);
  if (part.is(result)) return contiguous(reduced.to(dtype));
  copy_(part, reduced);
  return result.to(dtype);
}

Tensor index_reduce(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source,
                    std::string_view reduce, bool include_self) {
  const int d = wrap_dim(kIndexReduce.name, dim, x.dim());
  if (x.dim() == 0) return scatter_reduce(x, 0, index, source, reduce, include_self);
  MEZZO_CHECK(index.dim() <= 1 && source.shape() == x.shape().with(d, index.numel()),
              "index_reduce: index ", index.shape(), " and source ", source.shape(),
              " do not fit dimension ", d, " of input ", x.shape());
  return scatter_reduce(x, d, slice_positions(views::reshape(index, {index.numel()}), x.shape(), d),
                        source, reduce, include_self);
}

}  // namespace mezzo

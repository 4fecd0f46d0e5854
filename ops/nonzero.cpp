#include "mezzo/ops/nonzero.h"

#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/primitives/basic.h"
#include "mezzo/core/primitives/ordering.h"
#include "mezzo/core/views.h"

namespace mezzo {
namespace {

/// The `ends` of a prim::Nonzero.
Tensor running_counts(const Tensor& flat) {
  constexpr int64_t kSegment = prim::Nonzero::kSegment;
  const int64_t whole = flat.numel() / kSegment, rest = flat.numel() % kSegment;
  const Tensor counts = empty({ceil_div(flat.numel(), kSegment), 1}, kInt64, flat.device());
  const auto count = [&](int64_t first, const Shape& segments) {
    if (segments.numel() == 0) return;
    const Tensor part =
        views::reshape(views::slice(flat, 0, first * kSegment, segments.numel()), segments);
    Formula marks = formula([](Expr v) { return v != 0; }, part);
    // Every integer but 0 stays nonzero as a float, in which a GPU counts faster.
    if (!is_floating(flat.dtype())) marks.compute = kFloat32;
    dispatch(prim::Reduce{prim::Reduction::kSum,
                          std::move(marks),
                          segments,
                          {views::slice(counts, 0, first, segments[0])}});
  };
  count(0, {whole, kSegment});
  count(whole, {1, rest});
  const Tensor ends = empty({1, counts.numel(), 1}, kInt64, flat.device());
  dispatch(prim::Scan{views::unsqueeze(counts, 0), false, ends});
  return views::reshape(ends, {counts.numel()});
}

}  // namespace

Tensor nonzero_coordinates(const Tensor& x) {
  if (x.numel() == 0) return empty({0, x.dim()}, kInt64, x.device());
  const Tensor source = packed(x), ends = running_counts(views::reshape(source, {x.numel()}));
  const auto count = views::select(ends, 0, ends.numel() - 1).item<int64_t>();
  Tensor coordinates = empty({count, x.dim()}, kInt64, x.device());
  if (coordinates.numel() > 0) dispatch(prim::Nonzero{source, ends, coordinates});
  return coordinates;
}

}  // namespace mezzo

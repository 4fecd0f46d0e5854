#include "mezzo/ops/pad.h"

#include "mezzo/autograd/higher_order.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/map.h"
#include "mezzo/core/primitives/padding.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/keeping_op.h"
#include "mezzo/ops/memory_format.h"
#include "mezzo/ops/view.h"

namespace mezzo {
namespace {

const KeepingOp kPad("pad");

/// Writes each element once: the margins, slab by slab, and what they leave in the middle.
Tensor pad_with_constant(const Tensor& x, const Shape& before, const Shape& after,
                         const Tensor& model, Scalar value) {
  Shape shape = x.shape();
  for (int d = 0; d < x.dim(); ++d) shape[d] += before[d] + after[d];
  const Tensor result = in_format_of(empty_in_order(shape, model.layout(), x), model);
  Formula constant = value_of(value);
  if (is_floating(x.dtype())) constant.compute = compute_type(x.dtype());

  prim::MapEach margins;
  Tensor middle = result;
  for (int d = 0; d < x.dim(); ++d) {
    for (const Tensor& slab : {views::slice(middle, d, 0, before[d]),
                               views::slice(middle, d, shape[d] - after[d], after[d])}) {
      if (slab.numel() > 0) margins.maps.push_back({constant, {slab}});
    }
    middle = views::slice(middle, d, before[d], x.size(d));
  }
  dispatch(std::move(margins));
  store(middle, value_of(x));
  return record(kPad.name, result, {x}, [before, inner = x.shape()](const Tensor& grad) {
    const bool taped = autograd::tape_backward();
    Tensor part = grad;
    for (int d = 0; d < inner.size(); ++d)
      part =
          taped ? narrow(part, d, before[d], inner[d]) : views::slice(part, d, before[d], inner[d]);
    return part;
  });
}

Tensor pad_with_own_entries(const Tensor& x, const Shape& before, const Shape& after,
                            const Tensor& model, PadMode mode) {
  using Mode = prim::Pad::Mode;
  const Mode kind = mode == PadMode::kReflect    ? Mode::kReflect
                    : mode == PadMode::kCircular ? Mode::kCircular
                                                 : Mode::kReplicate;
  Shape shape = x.shape();
  for (int d = 0; d < x.dim(); ++d) {
    if (before[d] == 0 && after[d] == 0) continue;
    const int64_t size = x.size(d), widest = std::max(before[d], after[d]);
    const bool reaches = kind == Mode::kReflect    ? widest < size
                         : kind == Mode::kCircular ? widest <= size
                                                   : size > 0;
    MEZZO_CHECK(reaches, "pad: dimension ", d, " of shape ", x.shape(),
                " is too short to supply a margin of ", widest);
    shape[d] += before[d] + after[d];
  }
  const auto forward = [kind, before, shape](const Tensor& inner) {
    Tensor outer = empty_in_order(shape, inner.layout(), inner);
    dispatch(prim::Pad{kind, before, inner, outer});
    return outer;
  };
  const auto backward = [kind, before, own = x.shape()](const Tensor& outer) {
    Tensor inner = empty_in_order(own, outer.layout(), outer);
    dispatch(prim::Pad{kind, before, inner, outer, /*backward=*/true});
    return inner;
  };
  return record(kPad.name, in_format_of(forward(x), model), {x},
                autograd::linear_backward(backward, forward));
}

}  // namespace

PadMode parse_pad_mode(std::string_view name) {
  static constexpr std::array<std::string_view, 4> kNames = {"constant", "reflect", "replicate",
                                                             "circular"};
  const auto* found = std::find(kNames.begin(), kNames.end(), name);
  MEZZO_CHECK_AS(ValueError, found != kNames.end(), "pad: the mode must be constant, reflect, ",
                 "replicate or circular, but is '", name, '\'');
  return static_cast<PadMode>(found - kNames.begin());
}

Tensor pad(const Tensor& x, const Shape& amounts, PadMode mode, Scalar value) {
  MEZZO_CHECK(amounts.size() % 2 == 0 && amounts.size() <= 2 * x.dim(), "pad: ", amounts,
              " must hold pairs, and at most one for each dimension of shape ", x.shape());
  MEZZO_CHECK(mode == PadMode::kConstant || value.to<double>() == 0,
              "pad: only constant padding takes a value");
  Tensor result = x;
  Shape before = Shape::filled(x.dim(), 0), after = before;
  for (int i = 0, d = x.dim() - 1; i < amounts.size(); i += 2, --d) {
    const int64_t left = amounts[i], right = amounts[i + 1], size = x.size(d);
    const int64_t start = -std::clamp<int64_t>(left, -size - 1, 0),
                  kept = size - start + std::clamp<int64_t>(right, -size - 1, 0);
    MEZZO_CHECK(kept >= 0 && std::max(left, right) < int64_t{1} << 60, "pad: ", amounts,
                " does not fit dimension ", d, " of shape ", x.shape());
    if (mode == PadMode::kConstant || mode == PadMode::kCircular) {
      if (kept < size) result = narrow(result, d, start, kept);
      before[d] = std::max<int64_t>(left, 0);
      after[d] = std::max<int64_t>(right, 0);
    } else {
      before[d] = left;
      after[d] = right;
    }
  }
  return mode == PadMode::kConstant ? pad_with_constant(result, before, after, x, value)
                                    : pad_with_own_entries(result, before, after, x, mode);
}

}  // namespace mezzo

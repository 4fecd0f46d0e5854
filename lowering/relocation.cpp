#include "mezzo/lowering/relocation.h"

#include "mezzo/core/views.h"

namespace mezzo {
namespace {

/// A run of elements that are evenly spaced in two places.
struct PairedAxis {
  int64_t size, from, to;
};

/// From the outermost to the innermost, each as long as it can be.
std::vector<PairedAxis> paired_axes(const Layout& from, const Shape& to_strides) {
  std::vector<PairedAxis> all, merged;
  for (int d = 0; d < from.shape.size(); ++d) {
    if (from.shape[d] > 1) all.push_back({from.shape[d], from.strides[d], to_strides[d]});
  }
  std::ranges::stable_sort(all, std::greater(), &PairedAxis::from);
  for (PairedAxis axis : all) {
    if (!merged.empty() && merged.back().from == axis.size * axis.from &&
        merged.back().to == axis.size * axis.to) {
      axis.size *= merged.back().size;
      merged.pop_back();
    }
    merged.push_back(axis);
  }
  return merged;
}

bool have_same_strides(const Layout& a, const Shape& strides) {
  for (int d = 0; d < a.shape.size(); ++d) {
    if (a.shape[d] > 1 && a.strides[d] != strides[d]) return false;
  }
  return true;
}

}  // namespace

Shape memory_order(const Layout& layout) {
  Shape order;
  for (int d = 0; d < layout.shape.size(); ++d) {
    if (layout.shape[d] > 1 && layout.strides[d] != 0) order.push_back(d);
  }
  std::ranges::stable_sort(order, std::greater(),
                           [&](int64_t d) { return std::abs(layout.strides[d]); });
  return order;
}

bool lie_alike(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && have_same_strides(a.layout(), b.strides());
}

bool same_places(const Tensor& a, const Tensor& b) {
  return a.storage() == b.storage() && a.dtype() == b.dtype() &&
         a.layout().offset == b.layout().offset && lie_alike(a, b);
}

Tensor unexpanded(const Tensor& x) {
  Layout layout = x.layout();
  for (int d = 0; d < x.dim(); ++d) {
    if (layout.strides[d] == 0) layout.shape[d] = std::min<int64_t>(layout.shape[d], 1);
  }
  return x.alias(layout);
}

std::optional<Layout> relocated(const Layout& view, const Layout& from, const Layout& to) {
  if (view.shape.numel() == 0 || from.shape.numel() == 0) return std::nullopt;
  const std::vector<PairedAxis> axes = paired_axes(from, views::broadcast_strides(to, from.shape));
  if (!axes.empty() && axes.back().from <= 0) return std::nullopt;

  // Each distance is so many steps along each axis. No axis may be stepped off its end.
  Shape reach = Shape::filled(std::ssize(axes), 0);
  bool fits = true;
  const auto follow = [&](int64_t distance, int64_t times) {
    fits &= distance >= 0;
    int64_t moved = 0;
    for (int i = 0; i < reach.size(); ++i) {
      const int64_t steps = distance / axes[i].from;
      distance %= axes[i].from;
      moved += steps * axes[i].to;
      reach[i] += steps * times;
      fits &= reach[i] < axes[i].size;
    }
    fits &= distance == 0;
    return moved;
  };
  Layout result{view.shape, view.strides, to.offset + follow(view.offset - from.offset, 1)};
  for (int d = 0; d < view.shape.size(); ++d) {
    if (view.shape[d] > 1) result.strides[d] = follow(view.strides[d], view.shape[d] - 1);
  }
  return fits ? std::optional(result) : std::nullopt;
}

std::optional<Tensor> relocated(const Tensor& view, const Tensor& from, const Tensor& to) {
  if (view.storage() != from.storage() || view.dtype() != from.dtype()) return std::nullopt;
  const std::optional<Layout> layout = relocated(view.layout(), from.layout(), to.layout());
  return layout ? std::optional(to.alias(*layout)) : std::nullopt;
}

std::optional<Operand> seen_through(const Operand& operand, const Layout& from,
                                    const Layout& view) {
  if (operand.kind == Operand::Kind::kScalar || view == from) return operand;
  if (operand.is_tensor()) {
    const std::optional<Layout> layout = relocated(view, from, operand.tensor.layout());
    return layout ? std::optional<Operand>(unexpanded(operand.tensor.alias(*layout)))
                  : std::nullopt;
  }
  // A coordinate, like the position on which noise depends, is the offset in an imagined tensor.
  const bool is_noise = operand.kind == Operand::Kind::kRandom;
  const auto counting = [&](const Shape& shape, int dim) {
    return is_noise ? contiguous_strides(shape) : Shape::filled(shape.size(), 0).with(dim, 1);
  };
  const int own_dim = is_noise ? 0 : operand.scalar.to<int>();
  const std::optional<Layout> counts =
      relocated(view, from, {from.shape, counting(from.shape, own_dim)});
  for (int d = 0; counts && counts->offset == 0 && d < view.shape.size(); ++d) {
    if (have_same_strides(*counts, counting(view.shape, d)))
      return is_noise ? operand : Operand::coordinate(d);
  }
  return std::nullopt;
}

}  // namespace mezzo

#include "mezzo/capture/fusion/map_reduces.h"

#include <numeric>

#include "mezzo/core/views.h"

namespace mezzo::capturing {

using prim::MapReduce;

std::optional<MapReduce> as_joinable(const Primitive& primitive) {
  if (const auto* map = std::get_if<prim::Map>(&primitive))
    return MapReduce{{.formula = map->formula, .shape = map->outputs[0].shape()}, map->outputs};
  const auto* reduce = std::get_if<prim::Reduce>(&primitive);
  if (reduce != nullptr && !reduce->finds_position()) return MapReduce{*reduce};
  const auto* fused = std::get_if<MapReduce>(&primitive);
  return fused != nullptr && fused->finish.outputs.empty() ? std::optional(*fused) : std::nullopt;
}

std::optional<MapReduce> reshaped(MapReduce work, const Layout& model) {
  const Shape old_shape = std::exchange(work.reduce.shape, model.shape);
  if (old_shape == model.shape) return work;
  Shape order = model.shape, in_memory = order, inverse = order;
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int64_t d) { return model.strides[d]; });
  for (int d = 0; d < order.size(); ++d) {
    in_memory[d] = model.shape[order[d]];
    inverse[order[d]] = d;
  }

  bool possible = old_shape.numel() == in_memory.numel() && in_memory.numel() > 0;
  const auto review = [&](Tensor& x) {
    const std::optional<Tensor> view =
        possible ? views::try_reshape(views::expand(x, old_shape), in_memory) : std::nullopt;
    possible = view.has_value();
    if (!view) return;
    Shape sizes = in_memory;
    for (int d = 0; d < sizes.size(); ++d) sizes[d] = view->stride(d) == 0 ? 1 : sizes[d];
    x = views::permute(views::corner(*view, sizes), inverse);
  };
  for (Operand& operand : work.reduce.formula.operands) {
    possible &= operand.kind != Operand::Kind::kCoordinate &&
                (operand.kind != Operand::Kind::kRandom || std::ranges::is_sorted(order));
    if (operand.is_tensor()) review(operand.tensor);
  }
  for (Tensors* outputs : {&work.stored, &work.reduce.outputs})
    std::ranges::for_each(*outputs, review);
  return possible ? std::optional(std::move(work)) : std::nullopt;
}

bool reads_each_element(const Operand& read, const Tensor& written) {
  const Tensor& x = read.tensor;
  if (!read.is_tensor() || x.dtype() != written.dtype() || x.numel() != written.numel() ||
      x.layout().offset != written.layout().offset)
    return false;
  const Shape strides = views::broadcast_strides(x.layout(), written.shape());
  for (int d = 0; d < written.dim(); ++d) {
    if (written.size(d) > 1 && strides[d] != written.stride(d)) return false;
  }
  return true;
}

}  // namespace mezzo::capturing

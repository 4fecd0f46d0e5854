#include "mezzo/capture/fusion/map_reduces.h"

#include "mezzo/core/views.h"
#include "mezzo/lowering/relocation.h"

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

std::optional<MapReduce> reshaped(MapReduce work, const Layout& from, const Layout& view) {
  bool possible = !from.repeats_elements() && relocated(view, from, {}).has_value();
  const auto review = [&](Operand x) {
    if (x.is_tensor()) x = unexpanded(views::expand(x.tensor, from.shape));
    const std::optional<Operand> seen = possible ? seen_through(x, from, view) : std::nullopt;
    possible = seen.has_value();
    return seen.value_or(x);
  };
  for (Operand& operand : work.reduce.formula.operands) operand = review(operand);
  for (Tensors* outputs : {&work.stored, &work.reduce.outputs}) {
    for (Tensor& output : *outputs) output = review(output).tensor;
  }
  work.reduce.shape = view.shape;
  return possible ? std::optional(std::move(work)) : std::nullopt;
}

std::optional<MapReduce> reshaped(MapReduce work, const Layout& model) {
  const Shape shape = work.reduce.shape;
  if (shape == model.shape) return work;
  if (shape.numel() != model.shape.numel()) return std::nullopt;
  return reshaped(std::move(work), {shape, contiguous_strides(shape)},
                  {model.shape, strides_like(model.shape, model.strides)});
}

}  // namespace mezzo::capturing

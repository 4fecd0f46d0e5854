#include "mezzo/capture/graph/joining.h"
#include "mezzo/capture/graph/passes.h"
#include "mezzo/core/views.h"

namespace mezzo::capturing {
namespace {

/// `x` in the shape of a product's result, if it has the same elements in the same order.
std::optional<Tensor> as_result(const Tensor& x, const prim::Matmul& product) {
  if (x.dtype() != product.out.dtype() || x.numel() != product.out.numel() || !x.is_contiguous())
    return std::nullopt;
  return views::reshape(x, product.out.shape());
}

/// The product that leaves in the map's output what the map would, if one does. A 16-bit result is
/// rounded before anything is added to it, which a product cannot repeat.
std::optional<Primitive> folded(const prim::Matmul& product, const prim::Map& map) {
  const Operands& operands = map.formula.operands;
  const std::optional<Tensor> target =
      map.outputs.size() == 1 ? as_result(map.outputs[0], product) : std::nullopt;
  const auto is_result = [&](const Operand& read) {
    return read.is_tensor() && read.tensor.storage() == product.out.storage() &&
           read.tensor.shape() == map.outputs[0].shape() && as_result(read.tensor, product);
  };
  const auto result = std::ranges::find_if(operands, is_result);
  if (!target || result == operands.end() ||
      map.formula.compute != compute_type(product.out.dtype()))
    return std::nullopt;
  prim::Matmul moved = product;
  moved.out = *target;
  if (prim::RectifiedMatmul rectified{moved};
      map.formula.program == rectified.rectification().formula.program)
    return rectified;

  if (map.formula.program != &program_of([](Expr a, Expr b) { return a + b; }) ||
      is_half(product.out.dtype()))
    return std::nullopt;
  const Operand& other = operands[result == operands.begin() ? 1 : 0];
  const Tensor& added = other.tensor;
  if (!other.is_tensor() || added.storage() == product.out.storage()) return std::nullopt;
  if (same_elements(added, map.outputs[0])) {
    moved.accumulate = true;
    return moved;
  }
  const Shape columns{product.out.size(-1)};
  if (product.bias.defined() || added.shape() != columns || map.outputs[0].size(-1) != columns[0] ||
      !added.is_contiguous() || added.dtype() != product.out.dtype() ||
      added.storage() == target->storage())
    return std::nullopt;
  moved.bias = added;
  return moved;
}

}  // namespace

void fold_into_products(StepGraph& graph) {
  // In order, so that a product that has taken in its bias can take in a ReLU too.
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    const auto* product = std::get_if<prim::Matmul>(&graph.primitives[position]);
    if (product == nullptr || product->accumulate || !product->out.is_contiguous()) continue;
    const std::optional<size_t> reader = sole_map_after(graph, position, product->out);
    if (!reader) continue;
    std::optional<Primitive> both =
        folded(*product, std::get<prim::Map>(graph.primitives[*reader]));
    if (!both) continue;
    both->origin = graph.primitives[position].origin;
    graph.remove(position);
    graph.replace(*reader, std::move(*both));
  }
}

}  // namespace mezzo::capturing

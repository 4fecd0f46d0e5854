#include "mezzo/capture/graph/joining.h"
#include "mezzo/capture/graph/passes.h"
#include "mezzo/core/views.h"

namespace mezzo::capturing {
namespace {

/// `x` in the shape of a GEMM's result, if it has the same elements in the same order.
std::optional<Tensor> as_result(const Tensor& x, const prim::Matmul& gemm) {
  if (x.dtype() != gemm.out.dtype() || x.numel() != gemm.out.numel() || !x.is_contiguous())
    return std::nullopt;
  return views::reshape(x, gemm.out.shape());
}

/// The GEMM that leaves in the map's output what the map would, if one does. A 16-bit result is
/// rounded before anything is added to it, which a GEMM cannot repeat.
std::optional<Primitive> folded(const prim::Matmul& gemm, const prim::Map& map) {
  const Operands& operands = map.formula.operands;
  const std::optional<Tensor> target =
      map.outputs.size() == 1 ? as_result(map.outputs[0], gemm) : std::nullopt;
  const auto is_result = [&](const Operand& read) {
    return read.is_tensor() && read.tensor.storage() == gemm.out.storage() &&
           read.tensor.shape() == map.outputs[0].shape() && as_result(read.tensor, gemm);
  };
  const auto result = std::ranges::find_if(operands, is_result);
  if (!target || result == operands.end() || map.formula.compute != compute_type(gemm.out.dtype()))
    return std::nullopt;
  prim::Matmul moved = gemm;
  moved.out = *target;
  if (prim::RectifiedMatmul rectified{moved};
      map.formula.program == rectified.rectification().formula.program)
    return rectified;

  if (map.formula.program != &program_of([](Expr a, Expr b) { return a + b; }) ||
      is_half(gemm.out.dtype()))
    return std::nullopt;
  const Operand& other = operands[result == operands.begin() ? 1 : 0];
  const Tensor& added = other.tensor;
  if (!other.is_tensor() || added.storage() == gemm.out.storage()) return std::nullopt;
  if (same_elements(added, map.outputs[0])) {
    moved.accumulate = true;
    return moved;
  }
  const Shape columns{gemm.out.size(-1)};
  if (gemm.bias.defined() || added.shape() != columns || map.outputs[0].size(-1) != columns[0] ||
      !added.is_contiguous() || added.dtype() != gemm.out.dtype() ||
      added.storage() == target->storage())
    return std::nullopt;
  moved.bias = added;
  return moved;
}

}  // namespace

void fold_into_gemms(StepGraph& graph) {
  // In order, so that a GEMM that has taken in its bias can take in a ReLU too.
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    const auto* gemm = std::get_if<prim::Matmul>(&graph.primitives[position]);
    if (gemm == nullptr || gemm->accumulate || !gemm->out.is_contiguous()) continue;
    const std::optional<size_t> reader = sole_map_after(graph, position, gemm->out);
    if (!reader) continue;
    std::optional<Primitive> both = folded(*gemm, std::get<prim::Map>(graph.primitives[*reader]));
    if (!both) continue;
    both->origin = graph.primitives[position].origin;
    graph.remove(position);
    graph.replace(*reader, std::move(*both));
  }
}

}  // namespace mezzo::capturing

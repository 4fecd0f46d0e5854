#include "mezzo/capture/graph/joining.h"
#include "mezzo/capture/graph/passes.h"

namespace mezzo::capturing {
namespace {

/// The GEMM that leaves in the map's output what the map would, if that only adds to its result.
std::optional<prim::Matmul> with_addition(prim::Matmul gemm, const prim::Map& map) {
  const Operands& terms = map.formula.operands;
  if (!computes(map.formula, kAddition) || !terms[0].is_tensor() || !terms[1].is_tensor())
    return {};
  const bool comes_first = terms[0].tensor.storage() == gemm.out.storage();
  const Tensor &result = terms[comes_first ? 0 : 1].tensor,
               &added = terms[comes_first ? 1 : 0].tensor, &sum = map.outputs[0];
  if (result.shape() != sum.shape() || added.storage() == result.storage() ||
      added.dtype() != result.dtype() || sum.dtype() != result.dtype())
    return {};
  const std::optional<Tensor> target = relocated(gemm.out, result, sum);
  if (!target || !target->is_contiguous() || sum.numel() != target->numel()) return {};
  gemm.accumulate = same_elements(added, sum);
  const bool is_bias = !gemm.bias.defined() && added.shape() == Shape{gemm.out.size(-1)} &&
                       added.is_contiguous() && sum.is_contiguous() &&
                       added.numel() == sum.size(-1) && added.storage() != sum.storage();
  if (!gemm.accumulate && !is_bias) return {};
  if (!gemm.accumulate) gemm.bias = added;
  gemm.out = *target;
  return gemm;
}

}  // namespace

void fold_into_gemms(StepGraph& graph) {
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    // A 16-bit result is rounded before anything is added to it, which a GEMM cannot repeat.
    const auto* scaled = graph.as<prim::ScaledMatmul>(position);
    const auto* gemm = scaled != nullptr ? &scaled->gemm : graph.as<prim::Matmul>(position);
    if (gemm == nullptr || gemm->accumulate || is_half(gemm->out.dtype()) ||
        graph.maker_of(gemm->out) != position || graph.readers(gemm->out).size() != 1)
      continue;
    const size_t reader = graph.readers(gemm->out)[0];
    const auto* map = graph.as<prim::Map>(reader);
    if (map == nullptr || reader - position > kFarthest ||
        !graph.inputs_last_until(position, reader))
      continue;
    const std::optional<prim::Matmul> both = with_addition(*gemm, *map);
    if (both && scaled == nullptr) {
      graph.merge(position, reader, *both);
    } else if (both && both->accumulate) {
      prim::ScaledMatmul adding = *scaled;
      adding.gemm = *both;
      graph.merge(position, reader, adding);
    }
  }
}

}  // namespace mezzo::capturing

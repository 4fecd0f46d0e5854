#include "mezzo/capture/fusion/map_reduces.h"
#include "mezzo/capture/graph/joining.h"
#include "mezzo/capture/graph/passes.h"

namespace mezzo::capturing {
namespace {

/// A smaller result passes through the cache, and its map is better batched with others.
constexpr int64_t kLeastResults = 1 << 18;

bool sums_columns(const prim::Reduce& reduce) {
  const auto is_row = [&](const Tensor& x) {
    return x.shape() == Shape{1, reduce.shape[1]} && x.is_contiguous();
  };
  return reduce.reduction == prim::Reduction::kSum && reduce.scale == 1 &&
         std::ranges::all_of(reduce.outputs, is_row);
}

std::optional<prim::MatmulAndMap> mapped(const prim::Matmul& gemm, const Primitive& reader) {
  const Tensor& result = gemm.out;
  std::optional<prim::MapReduce> work = as_joinable(reader);
  if (!work || work->stored.empty() || work->reduce.formula.compute != kFloat32) return {};
  work = reshaped(std::move(*work), result.layout());
  if (!work || !sums_columns(work->reduce)) return {};

  FormulaJoiner joiner(kFloat32);
  Expr blank = joiner.input(Operand());
  bool possible = true;
  const std::vector<Expr> results = results_of(work->reduce.formula, [&](const Operand& read) {
    if (!read.tensor.defined()) return joiner.input(read);
    for (const Tensors* written : {&work->stored, &work->reduce.outputs})
      possible &= std::ranges::count(*written, read.tensor.storage(), &Tensor::storage) == 0;
    if (read.tensor.storage() != result.storage()) return joiner.input(read);
    possible &= reads_each_element(read, result);
    return blank;
  });
  std::optional<Formula> formula = possible ? joiner.finish(results) : std::nullopt;
  if (!formula) return {};
  return prim::MatmulAndMap{gemm, std::move(*formula), work->stored, work->reduce.outputs};
}

}  // namespace

void map_gemms(StepGraph& graph) {
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    const auto* gemm = std::get_if<prim::Matmul>(&graph.primitives[position]);
    if (gemm == nullptr || gemm->accumulate || gemm->out.dim() != 2 ||
        !is_half(gemm->out.dtype()) || !gemm->out.is_contiguous() ||
        gemm->out.numel() < kLeastResults)
      continue;
    const size_t buffer = graph.buffer_of(gemm->out);
    const std::vector<size_t>& readers = graph.readers(buffer);
    const auto reader = std::ranges::upper_bound(readers, position);
    if (reader == readers.end() || *reader - position > kFarthest ||
        !graph.can_join(position, *reader))
      continue;
    const size_t place = *reader;
    std::optional<prim::MatmulAndMap> fused = mapped(*gemm, graph.primitives[place]);
    if (!fused) continue;
    fused->keeps_result = graph.buffers[buffer].kept || place != readers.back();
    Primitive replacement = std::move(*fused);
    replacement.origin = graph.primitives[position].origin;
    graph.remove(position);
    graph.replace(place, std::move(replacement));
  }
}

}  // namespace mezzo::capturing

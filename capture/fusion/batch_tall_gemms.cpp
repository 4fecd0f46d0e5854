#include "mezzo/capture/graph/joining.h"
#include "mezzo/capture/graph/passes.h"

namespace mezzo::capturing {
namespace {

using prim::TallGemms;

/// A shorter GEMM stays in the cache for its sums, and a narrower one idles most of a block.
constexpr int64_t kLeastTallRows = 8192, kLeastTallWidth = 32;

bool is_tall(const Tensor& x) {
  return x.is_contiguous() && x.size(0) >= kLeastTallRows && x.size(1) >= kLeastTallWidth &&
         x.size(1) <= TallGemms::kMostWidth && x.size(1) % TallGemms::kWidthMultiple == 0;
}

std::optional<TallGemms::Gemm> tall_gemm_at(const StepGraph& graph, size_t position) {
  const auto* gemm = std::get_if<prim::Matmul>(&graph.primitives[position]);
  if (gemm == nullptr || graph.is_removed(position)) return std::nullopt;
  const Tensor& out = gemm->out;
  if (out.dim() != 2 || out.dtype() != kFloat32 || !out.is_contiguous() ||
      out.numel() > TallGemms::kMostSums || !is_half(gemm->a.dtype()) || gemm->accumulate ||
      gemm->bias.defined())
    return std::nullopt;
  const Tensor left = views::transposed(gemm->a);
  if (!is_tall(left) || !is_tall(gemm->b)) return std::nullopt;
  return TallGemms::Gemm{left, gemm->b, out};
}

bool suits_batch(const TallGemms::Gemm& gemm, const TallGemms& batch) {
  const TallGemms::Gemm& first = batch.gemms[0];
  return batch.gemms.size() < TallGemms::kMostGemms && gemm.left.dtype() == first.left.dtype() &&
         gemm.left.shape() == first.left.shape() && gemm.right.shape() == first.right.shape();
}

/// If all that `reduce` does is to total the rows of left operands, one or a stack of them.
std::optional<TallGemms> with_column_sums(TallGemms batch, const prim::Reduce& reduce) {
  const Tensor* summed = rows_summed_by(reduce);
  if (summed == nullptr || reduce.formula.compute != kFloat32) return std::nullopt;
  const Tensor &rows = *summed, &totals = reduce.outputs[0];
  if (rows.dim() > 3 || totals.dtype() != kFloat32 || !totals.is_contiguous()) return std::nullopt;
  for (int64_t i = 0; i < (rows.dim() == 3 ? rows.size(0) : 1); ++i) {
    const auto own = [&](const Tensor& x) { return x.dim() == 3 ? views::select(x, 0, i) : x; };
    const auto host = std::ranges::find_if(batch.gemms, [&](const auto& gemm) {
      return !gemm.column_sums.defined() && same_elements(gemm.left, own(rows));
    });
    if (host == batch.gemms.end()) return std::nullopt;
    host->column_sums = own(totals);
  }
  return batch;
}

/// The two may well write different parts of one buffer.
bool can_run_with(const StepGraph& graph, size_t guest, size_t position) {
  const std::vector<Use> of_batch = graph.uses(position);
  for (const Use& use : graph.uses(guest)) {
    const auto clashes = [&](const Use& other) {
      return (use.writes() || other.writes()) && overlap(use.tensor, other.tensor);
    };
    if (std::ranges::any_of(of_batch, clashes)) return false;
  }
  return graph.can_move(guest, position);
}

void gather_at(StepGraph& graph, size_t position, TallGemms batch) {
  // A GEMM with nothing to share stays the library's.
  const auto take = [&](size_t guest, TallGemms larger) {
    batch = std::move(larger);
    graph.remove(guest);
    graph.replace(position, batch);
  };
  // Guests move up to the first GEMM, which only shortens the lives of their large operands.
  const size_t end = std::min(graph.primitives.size(), position + 4 * TallGemms::kMostGemms);
  for (size_t guest = position + 1; guest < end; ++guest) {
    const std::optional<TallGemms::Gemm> gemm = tall_gemm_at(graph, guest);
    if (!gemm || !suits_batch(*gemm, batch) || !can_run_with(graph, guest, position)) continue;
    TallGemms larger = batch;
    larger.gemms.push_back(*gemm);
    take(guest, std::move(larger));
  }
  for (size_t guest = position - std::min(position, kFarthest); guest < end; ++guest) {
    const auto* reduce = std::get_if<prim::Reduce>(&graph.primitives[guest]);
    if (reduce == nullptr || graph.is_removed(guest)) continue;
    std::optional<TallGemms> larger = with_column_sums(batch, *reduce);
    if (larger && can_run_with(graph, guest, position)) take(guest, std::move(*larger));
  }
}

}  // namespace

void batch_tall_gemms(StepGraph& graph) {
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    if (std::optional<TallGemms::Gemm> first = tall_gemm_at(graph, position))
      gather_at(graph, position, {{std::move(*first)}});
  }
}

}  // namespace mezzo::capturing

#include "mezzo/capture/graph/joining.h"
#include "mezzo/capture/graph/passes.h"

namespace mezzo::capturing {
namespace {

using prim::TallProducts;

/// A shorter product stays in the cache for its sums, and a narrower one idles most of a block.
constexpr int64_t kLeastTallRows = 8192, kLeastTallWidth = 32;

bool is_tall(const Tensor& x) {
  return x.is_contiguous() && x.size(0) >= kLeastTallRows && x.size(1) >= kLeastTallWidth &&
         x.size(1) <= TallProducts::kMostWidth && x.size(1) % TallProducts::kWidthMultiple == 0;
}

std::optional<TallProducts::Product> tall_product_at(const StepGraph& graph, size_t position) {
  const auto* product = std::get_if<prim::Matmul>(&graph.primitives[position]);
  if (product == nullptr || graph.is_removed(position)) return std::nullopt;
  const Tensor& out = product->out;
  if (out.dim() != 2 || out.dtype() != kFloat32 || !out.is_contiguous() ||
      out.numel() > TallProducts::kMostSums || !is_half(product->a.dtype()) ||
      product->accumulate || product->bias.defined())
    return std::nullopt;
  const Tensor left = views::transposed(product->a);
  if (!is_tall(left) || !is_tall(product->b)) return std::nullopt;
  return TallProducts::Product{left, product->b, out};
}

bool suits_batch(const TallProducts::Product& product, const TallProducts& batch) {
  const TallProducts::Product& first = batch.products[0];
  return batch.products.size() < TallProducts::kMostProducts &&
         product.left.dtype() == first.left.dtype() && product.left.shape() == first.left.shape() &&
         product.right.shape() == first.right.shape();
}

/// If all that `reduce` does is to total the rows of left operands, one or a stack of them.
std::optional<TallProducts> with_column_sums(TallProducts batch, const prim::Reduce& reduce) {
  const Tensor* summed = rows_summed_by(reduce);
  if (summed == nullptr || reduce.formula.compute != kFloat32) return std::nullopt;
  const Tensor &rows = *summed, &totals = reduce.outputs[0];
  if (rows.dim() > 3 || totals.dtype() != kFloat32 || !totals.is_contiguous()) return std::nullopt;
  for (int64_t i = 0; i < (rows.dim() == 3 ? rows.size(0) : 1); ++i) {
    const auto own = [&](const Tensor& x) { return x.dim() == 3 ? views::select(x, 0, i) : x; };
    const auto host = std::ranges::find_if(batch.products, [&](const auto& product) {
      return !product.column_sums.defined() && same_elements(product.left, own(rows));
    });
    if (host == batch.products.end()) return std::nullopt;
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

void gather_at(StepGraph& graph, size_t position, TallProducts batch) {
  // A product with nothing to share stays the library's.
  const auto take = [&](size_t guest, TallProducts larger) {
    batch = std::move(larger);
    graph.remove(guest);
    graph.replace(position, batch);
  };
  // Guests move up to the first product, which only shortens the lives of their large operands.
  const size_t end = std::min(graph.primitives.size(), position + 4 * TallProducts::kMostProducts);
  for (size_t guest = position + 1; guest < end; ++guest) {
    const std::optional<TallProducts::Product> product = tall_product_at(graph, guest);
    if (!product || !suits_batch(*product, batch) || !can_run_with(graph, guest, position))
      continue;
    TallProducts larger = batch;
    larger.products.push_back(*product);
    take(guest, std::move(larger));
  }
  for (size_t guest = position - std::min(position, kFarthest); guest < end; ++guest) {
    const auto* reduce = std::get_if<prim::Reduce>(&graph.primitives[guest]);
    if (reduce == nullptr || graph.is_removed(guest)) continue;
    std::optional<TallProducts> larger = with_column_sums(batch, *reduce);
    if (larger && can_run_with(graph, guest, position)) take(guest, std::move(*larger));
  }
}

}  // namespace

void batch_tall_products(StepGraph& graph) {
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    if (std::optional<TallProducts::Product> first = tall_product_at(graph, position))
      gather_at(graph, position, {{std::move(*first)}});
  }
}

}  // namespace mezzo::capturing

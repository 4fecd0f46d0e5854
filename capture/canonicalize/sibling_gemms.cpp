#include "mezzo/capture/graph/joining.h"
#include "mezzo/capture/graph/passes.h"
#include "mezzo/capture/loops/long_sums.h"
#include "mezzo/core/views.h"

namespace mezzo::capturing {
namespace {

using views::transposed;

class SiblingMerger {
 public:
  explicit SiblingMerger(StepGraph& graph) : graph_(graph) {}

  /// Layers on one input, such as a query's, a key's and a value's.
  void merge_layers(size_t first) {
    if (!is_layer(first)) return;
    prim::Matmul whole = gemm(first);
    std::vector<size_t> layers;
    for (const size_t other : graph_.readers(whole.a)) {
      if (other >= first && other <= first + kFarthest && is_layer(other) &&
          same_places(gemm(other).a, whole.a) && gemm(other).out.dtype() == whole.out.dtype() &&
          gemm(other).bias.defined() == whole.bias.defined() &&
          (other == first || graph_.can_move(other, first)))
        layers.push_back(other);
    }
    // Large GEMMs fill a device by themselves, and apart they can take each other in an epilogue.
    constexpr int64_t kLargeResult = 1 << 23;
    const auto is_small = [&](size_t layer) { return gemm(layer).out.numel() < kLargeResult; };
    if (layers.size() < 2 || std::ranges::none_of(layers, is_small)) return;
    sort_by_weight(layers);
    Tensors weights, biases;
    for (const size_t layer : layers) {
      weights.push_back(transposed(gemm(layer).b));
      biases.push_back(gemm(layer).bias);
    }
    whole.b = transposed(joined(weights, 0, first));
    if (whole.bias.defined()) whole.bias = joined(biases, 0, first);
    whole.out =
        graph_.temporary({whole.a.size(0), whole.b.size(1)}, whole.out.dtype(), whole.a.device());
    graph_.insert_before(first, whole);
    int64_t start = 0;
    for (const size_t layer : layers) {
      const Tensor out = gemm(layer).out;
      graph_.replace(layer,
                     prim::Map{value_of(views::slice(whole.out, 1, start, out.size(1))), {out}});
      start += out.size(1);
    }
  }

  /// A sum of GEMMs, such as the gradient of those layers' input, is one with a longer inner size.
  void merge_terms(const LongSum& sum) {
    std::vector<size_t> makers;
    std::vector<bool> dropped(sum.terms.size());
    size_t last = 0;
    for (size_t i = 0; i < sum.terms.size(); ++i) {
      const auto& [value, own] = sum.terms[i];
      const size_t addition = sum.additions[std::max<size_t>(i, 1) - 1];
      if (own.size() != 1 || !is_term(own[0], sum.additions.back()) || !value.is_contiguous() ||
          sum.additions.back() - addition > 2 * kFarthest ||
          (!makers.empty() && (gemm(own[0]).out.shape() != gemm(makers[0]).out.shape() ||
                               gemm(own[0]).a.dtype() != gemm(makers[0]).a.dtype())))
        continue;
      makers.push_back(own[0]);
      dropped[last = i] = true;
    }
    if (makers.size() < 2) return;
    prim::Matmul whole = gemm(makers.back());
    const size_t position = sum.additions[std::max<size_t>(last, 1) - 1];
    sort_by_weight(makers);
    Tensors inputs, weights;
    for (const size_t maker : makers) {
      inputs.push_back(gemm(maker).a);
      weights.push_back(gemm(maker).b);
      // Only then can it be made in its place beside the others.
      if (graph_.readers(inputs.back()).back() > position) return;
    }
    whole.b = joined(weights, 0, position);
    whole.a = joined(inputs, 1, position);
    graph_.insert_before(position, whole);
    for (const size_t maker : makers) graph_.remove(maker);
    dropped[last] = false;
    drop_terms(graph_, sum, dropped);
  }

 private:
  const prim::Matmul& gemm(size_t position) const { return *graph_.as<prim::Matmul>(position); }

  /// The weights are copied in each step, so there must be many more rows than they have features.
  bool has_weight(size_t position, bool is_transposed) const {
    const auto* found = graph_.as<prim::Matmul>(position);
    if (found == nullptr || found->accumulate || found->out.dim() != 2 ||
        !is_half(found->a.dtype()))
      return false;
    const Tensor weight = is_transposed ? transposed(found->b) : found->b;
    constexpr int64_t kLeastRows = 256, kRowMultiple = 8;
    return weight.is_contiguous() && weight.size(0) % kRowMultiple == 0 && graph_.is_kept(weight) &&
           (!found->bias.defined() || graph_.is_kept(found->bias)) &&
           found->a.size(0) >= std::max(kLeastRows, 2 * weight.size(1)) &&
           graph_.maker_of(found->out) && found->out.is_contiguous();
  }
  bool is_layer(size_t position) const { return has_weight(position, true); }
  bool is_term(size_t position, size_t until) const {
    return has_weight(position, false) && !gemm(position).bias.defined() &&
           gemm(position).a.is_contiguous() && graph_.maker_of(gemm(position).a) &&
           graph_.inputs_last_until(position, until);
  }
  /// So both passes put the weights in one order, and share their copy.
  void sort_by_weight(std::vector<size_t>& gemms) const {
    std::ranges::stable_sort(gemms, {}, [&](size_t i) {
      return std::pair(graph_.buffer_of(gemm(i).b), gemm(i).b.layout().offset);
    });
  }

  Tensor joined(const Tensors& parts, int dim, size_t position) {
    for (const auto& [earlier, whole, since] : joined_) {
      const auto lasts = [&, since = since](const Tensor& x) {
        return since <= position && graph_.lasts(x, since, position);
      };
      if (dim == 0 && std::ranges::equal(earlier, parts, same_places) &&
          std::ranges::all_of(parts, lasts))
        return whole;
    }
    int64_t size = 0;
    for (const Tensor& part : parts) size += part.size(dim);
    Tensor whole =
        graph_.temporary(parts[0].shape().with(dim, size), parts[0].dtype(), parts[0].device());
    prim::MapEach copies;
    size = 0;
    for (const Tensor& part : parts) {
      copies.maps.push_back({value_of(part), {views::slice(whole, dim, size, part.size(dim))}});
      size += part.size(dim);
    }
    graph_.insert_before(position, std::move(copies));
    if (dim == 0) joined_.emplace_back(parts, whole, position);
    return whole;
  }

  StepGraph& graph_;
  std::vector<std::tuple<Tensors, Tensor, size_t>> joined_;
};

}  // namespace

void merge_sibling_gemms(StepGraph& graph) {
  SiblingMerger merger(graph);
  const std::vector<LongSum> sums = find_long_sums(graph, 2);
  for (size_t position = 0; position < graph.primitives.size(); ++position)
    merger.merge_layers(position);
  for (const LongSum& sum : sums) merger.merge_terms(sum);
}

}  // namespace mezzo::capturing

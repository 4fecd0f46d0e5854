#include "mezzo/capture/graph/joining.h"
#include "mezzo/capture/graph/passes.h"
#include "mezzo/core/views.h"

namespace mezzo::capturing {
namespace {

/// An image or a sequence as a volume. Whether that is how a pool sees it is checked afterwards.
Tensor with_volume_axes(Tensor x) {
  while (x.dim() >= 2 && x.dim() < 2 + prim::kVolumeAxes) x = views::unsqueeze(x, 2);
  return x;
}

/// The same average, reading zeros outside `part` of its input. Nothing if `part` is not a box of
/// whole channels in `input`, or if the divisor varies.
std::optional<prim::Resample> narrowed(prim::Resample pool, const Tensor& part) {
  const Tensor& input = pool.backward ? pool.target : pool.source;
  const auto slides = [](const prim::Window& w) { return w.kind == prim::Window::Kind::kSliding; };
  pool.divisor = pool.common_divisor();
  if (pool.divisor == 0 || !std::ranges::all_of(pool.windows, slides) ||
      part.dim() != input.dim() || part.dtype() != input.dtype() || part.numel() == 0 ||
      part.numel() == input.numel())
    return std::nullopt;
  for (int d = 0; d < input.dim(); ++d) {
    const int64_t before = part.layout().offset / input.stride(d) % input.size(d);
    const bool fits = d < 2 ? before == 0 && part.size(d) == input.size(d)
                            : before + part.size(d) <= input.size(d);
    if (!fits || (part.size(d) > 1 && part.stride(d) != input.stride(d))) return std::nullopt;
    if (d >= 2) pool.windows[d - 2].padding += before;
  }
  return pool;
}

const Tensor* copied_at(const StepGraph& graph, size_t position) {
  const auto* map = std::get_if<prim::Map>(&graph.primitives[position]);
  return map != nullptr ? copied_by(*map) : nullptr;
}

bool writes_only_zeros(const Primitive& primitive, const Tensor& padded) {
  const auto is_margin = [&](const prim::Map& map) {
    return writes_zeros(map) && map.outputs[0].storage() == padded.storage();
  };
  const auto* each = std::get_if<prim::MapEach>(&primitive);
  return each != nullptr && std::ranges::all_of(each->maps, is_margin);
}

void fold_forward(StepGraph& graph, size_t position, const prim::Resample& pool) {
  const size_t buffer = graph.buffer_of(pool.source);
  if (graph.writers(buffer).size() != 2) return;
  const size_t margins = graph.writers(buffer)[0], middle = graph.writers(buffer)[1];
  const Tensor* original = copied_at(graph, middle);
  // A MapEach counts as a reader of what it writes.
  if (original == nullptr || middle > position ||
      graph.readers(buffer) != std::vector{margins, position} ||
      !writes_only_zeros(graph.primitives[margins], pool.source) ||
      !graph.inputs_last_until(middle, position))
    return;
  std::optional<prim::Resample> folded =
      narrowed(pool, with_volume_axes(std::get<prim::Map>(graph.primitives[middle]).outputs[0]));
  if (!folded) return;
  folded->source = with_volume_axes(*original);
  graph.remove(margins);
  graph.remove(middle);
  graph.replace(position, std::move(*folded));
}

/// The one view through which maps and reductions, and nothing else, read `buffer`.
std::optional<Tensor> only_view_of(const StepGraph& graph, size_t buffer) {
  std::optional<Tensor> view;
  for (const size_t reader : graph.readers(buffer)) {
    if (formula_of(graph.primitives[reader]) == nullptr) return std::nullopt;
    for (const Use& use : graph.uses(reader)) {
      if (use.buffer != buffer) continue;
      if (view && !same_elements(*view, use.tensor)) return std::nullopt;
      view = use.tensor;
    }
  }
  return view;
}

void fold_backward(StepGraph& graph, size_t position, const prim::Resample& pool) {
  const size_t buffer = graph.buffer_of(pool.target);
  const std::optional<Tensor> part = only_view_of(graph, buffer);
  if (!part || graph.writers(buffer).size() != 1) return;
  std::optional<prim::Resample> folded = narrowed(pool, with_volume_axes(*part));
  if (!folded) return;

  const std::vector<size_t> readers = graph.readers(buffer);
  if (readers.size() == 1 && copied_at(graph, readers[0]) != nullptr) {
    // The part is only packed, as for a convolution, so the pool writes the packed tensor itself.
    const Tensor packed = std::get<prim::Map>(graph.primitives[readers[0]]).outputs[0];
    if (graph.is_whole_temporary(packed) && graph.writers(graph.buffer_of(packed)).size() == 1) {
      folded->target = with_volume_axes(packed);
      graph.remove(readers[0]);
      return graph.replace(position, std::move(*folded));
    }
  }
  const Tensor dense = graph.temporary(part->shape(), part->dtype(), part->device())
                           .alias({part->shape(), strides_like(part->shape(), part->strides())});
  for (const size_t reader : readers) {
    Primitive primitive = graph.primitives[reader];
    for_each_tensor(primitive, [&](Tensor& tensor, Fields::Access /*access*/) {
      if (tensor.storage() == part->storage()) tensor = dense;
    });
    graph.replace(reader, std::move(primitive));
  }
  folded->target = with_volume_axes(dense);
  graph.replace(position, std::move(*folded));
}

}  // namespace

void fold_padding(StepGraph& graph) {
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    const auto* pool = std::get_if<prim::Resample>(&graph.primitives[position]);
    if (pool != nullptr && graph.is_whole_temporary(pool->backward ? pool->target : pool->source))
      (pool->backward ? fold_backward : fold_forward)(graph, position, *pool);
  }
}

}  // namespace mezzo::capturing

#include "mezzo/capture/loops/stacking.h"

#include <numeric>
#include <set>

#include "mezzo/capture/graph/joining.h"
#include "mezzo/core/views.h"

namespace mezzo::capturing {
namespace {

constexpr int64_t kMiB = 1 << 20;
/// Up to this size, a copy costs less than the launch that it saves.
constexpr int64_t kMostBytesToCopy = kMiB;
/// From this size on, a primitive keeps a device busy by itself.
constexpr int64_t kMostBytesToJoin = 32 * kMiB;
constexpr size_t kRepeatsForACopy = 3;
constexpr int64_t kAlignment = 16;

class StructureReader : public Fields {
 public:
  Structure structure;

 private:
  void on_tensor(Tensor& tensor, Access /*access*/) override {
    settings(tensor.dtype(), tensor.shape(), tensor.strides());
  }
  void on_setting(int64_t bits) override { structure.push_back(bits); }
};

int64_t distinct_bytes(const Tensor& x) { return unexpanded(x).numel() * size_of(x.dtype()); }

int64_t peak_bytes(const StepGraph& graph) {
  std::vector<int64_t> change(graph.primitives.size() + 1);
  for (size_t i = 0; i < graph.buffers.size(); ++i) {
    const std::vector<size_t>&readers = graph.readers(i), &writers = graph.writers(i);
    if (graph.buffers[i].kept || writers.empty()) continue;
    const size_t last = std::max(writers.back(), readers.empty() ? 0 : readers.back());
    change[writers[0]] += graph.buffers[i].stand_in->bytes();
    change[last + 1] -= graph.buffers[i].stand_in->bytes();
  }
  std::partial_sum(change.begin(), change.end(), change.begin());
  return std::ranges::max(change);
}

/// Other primitives may count on the alignment that an allocator gives.
bool takes_any_address(const Primitive& primitive) {
  return is_one_of(primitive, prim::BasicFamily()) || is_one_of<prim::RowPasses>(primitive);
}

int64_t spacing_of(const Tensors& tensors) {
  return tensors[1].layout().offset - tensors[0].layout().offset;
}

/// How many of the first tensors lie at even, rising distances in one buffer, or are the same.
size_t evenly_spaced(const Tensors& tensors) {
  size_t count = 1;
  while (count < tensors.size() && tensors[count].storage() == tensors[0].storage() &&
         spacing_of(tensors) >= 0 &&
         tensors[count].layout().offset - tensors[count - 1].layout().offset == spacing_of(tensors))
    ++count;
  return count;
}

Tensor repeated(const Tensor& first, size_t count, int64_t spacing) {
  Layout layout = first.layout();
  layout.shape.insert(0, static_cast<int64_t>(count));
  layout.strides.insert(0, spacing);
  return first.alias(layout);
}

/// Moves a stack's first dimension to just before its entries' dimension `dim`.
Tensor interleaved(const Tensor& stack, int dim) {
  Tensor result = stack;
  for (int d = 0; d < dim; ++d) result = views::transpose(result, d, d + 1);
  return result;
}

Shape joined_shape(const Tensor& stack, int dim) {
  Shape shape = stack.shape().with(dim + 1, stack.size(0) * stack.size(dim + 1));
  shape.erase(0);
  return shape;
}

}  // namespace

std::optional<Tensor> as_stack(const Tensors& tensors) {
  if (evenly_spaced(tensors) < tensors.size() || tensors[0].dim() == kMaxRank) return {};
  return repeated(tensors[0], tensors.size(), spacing_of(tensors));
}

Structure structure_of(const Primitive& primitive) {
  StructureReader reader;
  reader.settings(primitive.index());
  visit_fields(const_cast<Primitive&>(primitive), reader);
  return std::move(reader.structure);
}

void rewrite_within_memory(StepGraph& graph,
                           const std::function<void(StepGraph&, int64_t)>& rewrite) {
  const int64_t before = peak_bytes(graph);
  const int64_t allowed = before + std::min(before, 1024 * kMiB) + 128 * kMiB;
  for (int64_t most_bytes : {1024 * kMiB, 128 * kMiB, 16 * kMiB}) {
    StepGraph trial = graph;
    rewrite(trial, most_bytes);
    if (peak_bytes(trial) > allowed) continue;
    graph = std::move(trial);
    return;
  }
}

Stacker::Stacker(StepGraph& graph, bool shared_output)
    : graph_(graph),
      shared_output_(shared_output),
      places_(graph.buffers.size()),
      needs_alignment_(graph.buffers.size()) {
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    if (takes_any_address(graph.primitives[position])) continue;
    for (const Use& use : graph.uses(position)) needs_alignment_[use.buffer] = true;
  }
}

Tensor Stacker::located(const Tensor& tensor) const {
  const size_t buffer = graph_.buffer_of(tensor);
  if (buffer >= places_.size() || !places_[buffer].stack) return tensor;
  Layout layout = tensor.layout();
  layout.offset += places_[buffer].byte_offset / size_of(tensor.dtype());
  return {places_[buffer].stack, tensor.dtype(), layout};
}

std::vector<Stacker::Column> Stacker::columns_of(std::span<const size_t> repeats) const {
  std::vector<Column> columns;
  for (size_t position : repeats) {
    const std::vector<Use> uses = graph_.uses(position);
    columns.resize(uses.size());
    for (size_t i = 0; i < uses.size(); ++i) {
      auto& [tensors, written] = columns[i];
      written = uses[i].writes();
      const bool as_first = shared_output_ && written && !tensors.empty();
      tensors.push_back(as_first ? tensors[0] : located(uses[i].tensor));
    }
  }
  return columns;
}

void Stacker::sort(std::span<size_t> repeats) const {
  using Address = std::pair<size_t, int64_t>;
  std::vector<Address> guide;
  std::tuple<bool, bool, int64_t> best;
  for (const auto& [tensors, written] : columns_of(repeats)) {
    std::vector<Address> addresses;
    std::set<size_t> buffers;
    for (const Tensor& x : tensors) {
      addresses.emplace_back(graph_.buffer_of(x), x.layout().offset);
      buffers.insert(addresses.back().first);
    }
    const size_t distinct = std::set(addresses.begin(), addresses.end()).size();
    if (distinct == 1) continue;
    const bool placed = buffers.size() < distinct;
    const std::tuple say(
        placed, placed && written,
        placed ? distinct_bytes(tensors[0]) : -static_cast<int64_t>(*buffers.begin()));
    if (guide.empty() || say > best) std::tie(guide, best) = std::tie(addresses, say);
  }
  std::vector<std::pair<Address, size_t>> sorted;
  sorted.reserve(guide.size());
  for (size_t i = 0; i < guide.size(); ++i) sorted.emplace_back(guide[i], repeats[i]);
  std::ranges::sort(sorted);
  for (size_t i = 0; i < sorted.size(); ++i) repeats[i] = sorted[i].second;
}

size_t Stacker::movable(const Tensors& tensors) const {
  std::set<size_t> seen;
  for (const Tensor& x : tensors) {
    const size_t buffer = graph_.buffer_of(x);
    if (buffer >= places_.size() || graph_.buffers[buffer].kept ||
        x.storage()->bytes() != tensors[0].storage()->bytes() ||
        x.layout().offset != tensors[0].layout().offset || !seen.insert(buffer).second)
      break;
  }
  return seen.size();
}

size_t Stacker::most_to_join(std::span<const size_t> repeats, int64_t most_bytes) const {
  int64_t largest = 1;
  for (const auto& [tensors, written] : columns_of(std::array{repeats.front(), repeats.back()})) {
    if (!same_elements(tensors[0], tensors[1]))
      largest = std::max(largest, distinct_bytes(tensors[0]));
  }
  return largest > kMostBytesToJoin ? 1 : std::max<int64_t>(most_bytes / largest, 1);
}

size_t Stacker::stackable_among(std::span<const size_t> repeats) const {
  size_t count = repeats.size();
  std::vector<size_t> free_counts;
  for (const auto& [tensors, written] : columns_of(repeats)) {
    free_counts.push_back(std::max(evenly_spaced(tensors), movable(tensors)));
    if (written || distinct_bytes(tensors[0]) > kMostBytesToCopy)
      count = std::min(count, free_counts.back());
  }
  // Each copy is a launch too.
  const auto copies = std::ranges::count_if(free_counts, [&](size_t free) { return free < count; });
  return copies * kRepeatsForACopy <= count ? count : std::ranges::min(free_counts);
}

size_t Stacker::stackable(std::span<const size_t> repeats) const {
  // Looking further only while all fit keeps many short runs from taking quadratic time.
  for (size_t window = 16;; window *= 4) {
    const size_t count = stackable_among(repeats.first(std::min(window, repeats.size())));
    if (count < window) return count;
  }
}

Tensor Stacker::move_together(const Tensors& tensors) {
  const Tensor& first = tensors[0];
  const bool aligned = std::ranges::any_of(
      tensors, [&](const Tensor& x) { return needs_alignment_[graph_.buffer_of(x)]; });
  const int64_t size = size_of(first.dtype());
  const int64_t spacing = round_up(first.storage()->bytes(), aligned ? kAlignment : size);
  const Tensor stack = graph_.temporary({std::ssize(tensors) * spacing}, kUInt8, first.device());
  for (int64_t i = 0; i < std::ssize(tensors); ++i)
    places_[graph_.buffer_of(tensors[i])] = {stack.storage(), i * spacing};
  return repeated(located(first), tensors.size(), spacing / size);
}

Tensor Stacker::temporary_like(const Shape& shape, const Shape& model_strides, const Tensor& kind) {
  return graph_.temporary(shape, kind.dtype(), kind.device())
      .alias({shape, strides_like(shape, model_strides)});
}

Tensor Stacker::copy_together(const Tensors& tensors) {
  constexpr int64_t kOutermost = std::numeric_limits<int64_t>::max();
  Layout model = unexpanded(tensors[0]).layout();
  model.shape.insert(0, std::ssize(tensors));
  model.strides.insert(0, kOutermost);
  const Tensor stack = temporary_like(model.shape, model.strides, tensors[0]);
  prim::MapEach each;
  for (int64_t i = 0; i < std::ssize(tensors); ++i)
    each.maps.push_back({value_of(unexpanded(tensors[i])), {views::select(stack, 0, i)}});
  copies_.emplace_back(std::move(each));
  Shape shape = tensors[0].shape();
  shape.insert(0, std::ssize(tensors));
  return views::expand(stack, shape);
}

std::optional<Primitive> Stacker::stacked(std::span<const size_t> repeats) {
  std::vector<Column> columns = columns_of(repeats);
  Tensors stacks(columns.size());
  // Outputs first: they have to move, and may be read by the same primitive.
  for (bool written : {true, false}) {
    for (size_t i = 0; i < columns.size(); ++i) {
      if (columns[i].written != written) continue;
      Tensors& tensors = columns[i].tensors;
      for (Tensor& x : tensors) x = located(x);
      if (const std::optional<Tensor> stack = as_stack(tensors)) {
        stacks[i] = *stack;
      } else if (movable(tensors) == tensors.size()) {
        stacks[i] = move_together(tensors);
      } else if (written) {
        return {};
      } else {
        stacks[i] = copy_together(tensors);
      }
    }
  }
  Primitive result = graph_.primitives[repeats[0]];
  auto next = stacks.begin();
  for_each_tensor(result, [&](Tensor& tensor, Fields::Access /*access*/) { tensor = *next++; });
  return result;
}

std::optional<Tensor> Stacker::try_join(const Tensor& stack, int dim) {
  return views::try_reshape(interleaved(stack, dim), joined_shape(stack, dim));
}

Tensor Stacker::joined(const Tensor& stack, int dim) {
  if (std::optional<Tensor> view = try_join(stack, dim)) return *view;
  const Tensor source = views::expand(
      unexpanded(stack),
      unexpanded(stack).shape().with(0, stack.size(0)).with(dim + 1, stack.size(dim + 1)));
  const Tensor result =
      temporary_like(joined_shape(source, dim), views::select(source, 0, 0).strides(), stack);
  const Tensor parts = interleaved(source, dim);
  copies_.emplace_back(prim::Map{value_of(parts), {*views::try_reshape(result, parts.shape())}});
  return views::expand(result, joined_shape(stack, dim));
}

void Stacker::finish() {
  graph_.change_tensors([&](Tensor& x) { x = located(x); });
}

}  // namespace mezzo::capturing

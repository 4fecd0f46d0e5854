#include "mezzo/capture/fusion/map_reduces.h"
#include "mezzo/capture/graph/joining.h"
#include "mezzo/capture/graph/passes.h"
#include "mezzo/capture/loops/gathering.h"
#include "mezzo/core/services/service.h"
#include "mezzo/core/views.h"
#include "mezzo/lowering/cost.h"
#include "mezzo/lowering/regions.h"

namespace mezzo::capturing {
namespace {

using prim::Region;

std::optional<Region> bare_region(const Primitive& primitive) {
  return std::visit(
      []<class Kind>(const Kind& work) -> std::optional<Region> {
        if constexpr (std::is_constructible_v<Region::Anchor, Kind>) return Region{work};
        return std::nullopt;
      },
      primitive);
}

/// The next primitive to read what the anchor has at hand: its result, or a loss's statistics.
std::optional<size_t> next_reader(const StepGraph& graph, size_t position, const Region& region) {
  const auto* loss = std::get_if<prim::CrossEntropy>(&region.anchor);
  const std::vector<size_t>& readers = graph.readers(loss ? loss->peaks : region.subject());
  const auto next = std::ranges::upper_bound(readers, position);
  return next != readers.end() ? std::optional(*next) : std::nullopt;
}

/// The reader's work as a loop over `subject`, if it reads each element of that once.
std::optional<prim::MapReduce> loop_over(const Tensor& subject, const Primitive& reader) {
  const std::optional<prim::MapReduce> work = as_joinable(reader);
  if (!work || work->stored.empty() || work->reduce.shape.numel() != subject.numel()) return {};
  for (const Operand& read : work->reduce.formula.operands) {
    if (read.is_tensor() && read.tensor.storage() == subject.storage())
      return reshaped(*work, views::expand(read.tensor, work->reduce.shape).layout(),
                      subject.layout());
  }
  return std::nullopt;
}

/// The region of the work at `position` and its reader, if they have the form of one.
std::optional<Region> with_reader(const StepGraph& graph, size_t position, size_t reader) {
  Region region = *bare_region(graph.primitives[position]);
  Tensor& subject = region.subject();
  const std::optional<prim::MapReduce> work = loop_over(subject, graph.primitives[reader]);
  if (!work) return {};
  const prim::Reduce& sums = work->reduce;
  bool possible = std::ranges::all_of(sums.outputs, [&](const Tensor& x) {
    return sums.reduction == prim::Reduction::kSum && sums.scale == 1 && x.is_contiguous() &&
           x.shape() == Shape{1, subject.size(-1)};
  });
  region.stored = work->stored;
  region.column_sums = sums.outputs;

  const std::vector<Use> of_anchor = graph.uses(position), of_reader = graph.uses(reader);
  FormulaJoiner joiner(sums.formula.compute);
  Expr own_element = joiner.input(subject);
  const std::vector<Expr> results = results_of(sums.formula, [&](const Operand& read) {
    const Tensor& x = read.tensor;
    if (read.is_tensor() && same_places(x, subject)) return own_element;
    const auto shares = [&](const Use& use) {
      return x.defined() && use.writes() && use.tensor.storage() == x.storage();
    };
    const auto is_foreign = [&](const Use& use) {
      return shares(use) &&
             (use.tensor.dim() != 1 || !same_places(x, views::unsqueeze(use.tensor, 1)));
    };
    possible &=
        std::ranges::none_of(of_reader, shares) && std::ranges::none_of(of_anchor, is_foreign);
    return joiner.input(read);
  });
  const std::optional<Formula> epilogue = possible ? joiner.finish(results) : std::nullopt;
  if (!epilogue) return {};
  region.epilogue = *epilogue;

  region.keeps_subject = graph.is_kept(subject) || graph.readers(subject).back() != reader ||
                         std::holds_alternative<prim::CrossEntropy>(region.anchor);
  // Where the parts run in turn, the epilogue then works in place.
  if (Tensor& first = region.stored[0];
      !region.keeps_subject && first.dtype() == subject.dtype() && lie_alike(first, subject)) {
    first = subject = first.alias({subject.shape(), subject.strides(), first.layout().offset});
    region.epilogue.operands[0] = subject;
  }
  return region;
}

/// A loss's gradient is recorded long after the loss, but seldom depends on anything in between.
void bring_gradients_to_losses(StepGraph& graph) {
  std::vector<Group> pairs;
  std::vector<bool> is_taken(graph.primitives.size());
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    const auto* loss = graph.as<prim::CrossEntropy>(position);
    const auto reader = loss ? next_reader(graph, position, {*loss}) : std::nullopt;
    if (!reader || is_taken[*reader] || !with_reader(graph, position, *reader)) continue;
    pairs.push_back({position, *reader});
    is_taken[*reader] = true;
  }
  bring_together(graph, pairs);
}

/// Mezzo's GEMM is a little slower than the library's, so its epilogue must save a share of that.
bool repays_own_gemm(const Primitive& gemm, const Primitive& reader) {
  constexpr double kLeastShare = 0.03;
  return microseconds_of(reader) >= kLeastShare * microseconds_of(gemm);
}

void grow_regions(StepGraph& graph, bool with_own_gemms) {
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    const std::optional<Region> bare = bare_region(graph.primitives[position]);
    const std::optional<size_t> reader = bare ? next_reader(graph, position, *bare) : std::nullopt;
    if (!reader || *reader - position > kFarthest || !graph.can_join(position, *reader)) continue;
    const std::optional<Region> region = with_reader(graph, position, *reader);
    auto* backend = service<prim::RegionSupport>(bare->subject().device());
    if (!region || backend == nullptr) continue;
    if (graph.as<prim::Matmul>(position) != nullptr && !is_rectified_gemm(*region) &&
        !(with_own_gemms && repays_own_gemm(graph.primitives[position], graph.primitives[*reader])))
      continue;
    if (backend->takes(*region)) graph.merge(position, *reader, *region);
  }
}

}  // namespace

void form_regions(StepGraph& graph) {
  bring_gradients_to_losses(graph);
  grow_regions(graph, /*with_own_gemms=*/false);
}

void form_last_regions(StepGraph& graph) { grow_regions(graph, /*with_own_gemms=*/true); }

}  // namespace mezzo::capturing

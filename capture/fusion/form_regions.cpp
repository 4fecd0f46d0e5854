#include "mezzo/capture/fusion/map_reduces.h"
#include "mezzo/capture/fusion/split_sums.h"
#include "mezzo/capture/graph/joining.h"
#include "mezzo/capture/graph/passes.h"
#include "mezzo/capture/loops/gathering.h"
#include "mezzo/core/channels_last.h"
#include "mezzo/core/services/kernel_compiler.h"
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

/// How a loop sees `subject`.
std::optional<Layout> view_in(const prim::Reduce& loop, const Tensor& subject) {
  for (const Operand& read : loop.formula.operands) {
    if (read.is_tensor() && read.tensor.storage() == subject.storage())
      return views::expand(read.tensor, loop.shape).layout();
  }
  return std::nullopt;
}

/// Some work as a loop over `subject`, if it reads each element of that once.
std::optional<prim::MapReduce> loop_over(const Tensor& subject, const prim::MapReduce& work) {
  const std::optional<Layout> view = view_in(work.reduce, subject);
  if (!view || work.reduce.shape.numel() != subject.numel()) return std::nullopt;
  return reshaped(work, *view, subject.layout());
}

/// The region of the work at `position` and `work`, which is the reader's as a loop over the
/// subject.
std::optional<Region> with_epilogue(const StepGraph& graph, size_t position, size_t reader,
                                    const prim::MapReduce& work) {
  Region region = *bare_region(graph.primitives[position]);
  Tensor& subject = region.subject();
  const prim::Reduce& sums = work.reduce;
  bool possible = true;
  region.stored = work.stored;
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
                         work.stored.empty() ||
                         std::holds_alternative<prim::CrossEntropy>(region.anchor);
  // Where the parts run in turn, the epilogue then works in place.
  if (region.keeps_subject) return region;
  if (Tensor& first = region.stored[0];
      first.dtype() == subject.dtype() && lie_alike(first, subject)) {
    first = subject = first.alias({subject.shape(), subject.strides(), first.layout().offset});
    region.epilogue.operands[0] = subject;
  }
  return region;
}

/// Likewise for all that the reader does, if that has the form of an epilogue.
std::optional<Region> with_reader(const StepGraph& graph, size_t position, size_t reader) {
  const Tensor subject = bare_region(graph.primitives[position])->subject();
  const std::optional<prim::MapReduce> whole = as_joinable(graph.primitives[reader]);
  const auto work = whole && !whole->stored.empty() ? loop_over(subject, *whole) : std::nullopt;
  const auto is_column_sum = [&](const Tensor& x) {
    return work->reduce.reduction == prim::Reduction::kSum && work->reduce.scale == 1 &&
           x.is_contiguous() && x.shape() == Shape{1, subject.size(-1)};
  };
  if (!work || !std::ranges::all_of(work->reduce.outputs, is_column_sum)) return std::nullopt;
  return with_epilogue(graph, position, reader, *work);
}

/// A region, with the position of the reader whose place it may take.
struct Proposal {
  Region region;
  size_t reader;
  /// For a convolution's sums: the reader's work, and how it sees the subject.
  std::optional<SplitSums> sums;
  Layout view;
};

void make_sums(StepGraph& graph, Proposal& proposal, int64_t parts) {
  const Tensor& subject = proposal.region.subject();
  for (Tensor& sums : proposal.region.column_sums) {
    const Shape shape{sums.size(0), subject.size(1), parts, 1, 1};
    sums = graph.temporary(shape, proposal.sums->dtype(), subject.device())
               .alias({shape, channels_last::strides(shape)});
  }
}

/// What adds up the parts of a convolution's sums.
std::optional<prim::MapReduce> rest_of(const Proposal& proposal) {
  const Tensor& subject = proposal.region.subject();
  Tensors parts;
  for (const Tensor& sums : proposal.region.column_sums) {
    const auto seen = seen_through(views::slice(sums, 2, 0, 1), subject.layout(), proposal.view);
    if (!seen) return std::nullopt;
    parts.push_back(unexpanded(seen->tensor));
  }
  return proposal.sums->second_half(parts, proposal.region.column_sums[0].size(2), subject.size(1));
}

/// For a convolution whose reader sums over all positions, as a norm and its gradient do.
std::optional<Proposal> with_sums(StepGraph& graph, size_t position, size_t reader) {
  const Tensor subject = bare_region(graph.primitives[position])->subject();
  const std::optional<SplitSums> sums = SplitSums::of(graph.primitives[reader]);
  const auto work = sums ? loop_over(subject, sums->first_half()) : std::nullopt;
  if (!work ||
      !broadcasts_to(work->reduce.outputs[0].shape(), {subject.size(0), subject.size(1), 1, 1, 1}))
    return std::nullopt;
  const std::optional<Region> region = with_epilogue(graph, position, reader, *work);
  if (!region) return std::nullopt;
  Proposal proposal{*region, reader, sums, *view_in(sums->first_half().reduce, subject)};
  make_sums(graph, proposal, 1);
  const std::optional<prim::MapReduce> rest = rest_of(proposal);
  const auto reads_subject = [&](const Operand& x) {
    return x.is_tensor() && x.tensor.storage() == subject.storage();
  };
  if (!rest ||
      (!region->keeps_subject && std::ranges::any_of(rest->finish.formula.operands, reads_subject)))
    return std::nullopt;
  return proposal;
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

bool anchor_takes_sums(const Region& region) {
  return std::visit(
      [](const auto& anchor) {
        if constexpr (requires { takes_sums(anchor); }) return takes_sums(anchor);
        return false;
      },
      region.anchor);
}

std::optional<Proposal> propose(StepGraph& graph, size_t position, bool is_last) {
  const std::optional<Region> bare = bare_region(graph.primitives[position]);
  const std::optional<size_t> reader = bare ? next_reader(graph, position, *bare) : std::nullopt;
  if (!reader || *reader - position > kFarthest || !graph.can_join(position, *reader)) return {};
  // A convolution that takes sums waits until they have joined its map.
  if (anchor_takes_sums(*bare)) {
    if (!is_last) return std::nullopt;
    if (graph.as<prim::Map>(*reader) == nullptr) return with_sums(graph, position, *reader);
  }
  const std::optional<Region> region = with_reader(graph, position, *reader);
  if (!region ||
      (graph.as<prim::Matmul>(position) != nullptr && !is_rectified_gemm(*region) &&
       !(is_last && repays_own_gemm(graph.primitives[position], graph.primitives[*reader]))))
    return std::nullopt;
  return Proposal{*region, *reader};
}

/// A backend may time a region before it takes it, with kernels that are best compiled together.
void compile_proposals(StepGraph& graph, bool is_last) {
  std::vector<Primitive> regions;
  KernelCompiler* compiler = nullptr;
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    const std::optional<Proposal> proposal = propose(graph, position, is_last);
    if (!proposal || !suits_a_kernel(proposal->region)) continue;
    regions.emplace_back(proposal->region);
    compiler = service<KernelCompiler>(proposal->region.subject().device());
    if (compiler == nullptr) return;
  }
  if (compiler != nullptr) compiler->compile(regions);
}

void grow_regions(StepGraph& graph, bool is_last) {
  graph.close_gaps();
  compile_proposals(graph, is_last);
  for (size_t position = 0; position < graph.primitives.size();) {
    std::optional<Proposal> proposal = propose(graph, position, is_last);
    auto* backend =
        proposal ? service<prim::RegionSupport>(proposal->region.subject().device()) : nullptr;
    if (backend == nullptr || !backend->takes(proposal->region)) {
      ++position;
    } else if (!proposal->sums) {
      graph.merge(position++, proposal->reader, proposal->region);
    } else {
      make_sums(graph, *proposal, backend->sum_parts(proposal->region));
      Primitive region = proposal->region;
      region.origin = graph.primitives[position].origin;
      graph.insert_before(proposal->reader, std::move(region));
      graph.replace(proposal->reader, rest_of(*proposal).value());
      graph.remove(position);
      // Later anchors must see what the region writes. This moves them back over all earlier gaps.
      for (size_t earlier = position; earlier-- > 0;) position -= graph.is_removed(earlier) ? 1 : 0;
      graph.close_gaps();
    }
  }
}

}  // namespace

void form_regions(StepGraph& graph) {
  bring_gradients_to_losses(graph);
  grow_regions(graph, /*is_last=*/false);
}

void form_last_regions(StepGraph& graph) { grow_regions(graph, /*is_last=*/true); }

}  // namespace mezzo::capturing

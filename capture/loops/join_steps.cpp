#include "mezzo/capture/graph/joining.h"
#include "mezzo/capture/graph/passes.h"
#include "mezzo/capture/loops/gathering.h"
#include "mezzo/capture/loops/stacking.h"
#include "mezzo/capture/schedule/dependencies.h"
#include "mezzo/core/views.h"

namespace mezzo::capturing {
namespace {

using prim::CellLoop;
using prim::CellLoopBackward;

/// A guess at the memory that the work around one call holds, which turns a limit into a length.
constexpr int64_t kBytesAroundCall = 4 << 20;

/// Calls of one recurrent stack, each from the state that the one before left, and their backward
/// passes if they have any. Both are in the order of time.
struct Chain {
  Group forward, backward;
};

bool is_same(const Tensor& a, const Tensor& b) {
  return a.defined() == b.defined() && (!a.defined() || same_elements(a, b));
}

bool is_alike(const Tensor& a, const Tensor& b) {
  return a.defined() == b.defined() && (!a.defined() || a.dtype() == b.dtype());
}

/// What a call keeps for each of its layers, as [layers, steps, ...].
std::array<Tensor*, 4> records_of(CellLoop& loop) {
  return {&loop.layers.previous, &loop.layers.cells, &loop.layers.gates, &loop.between};
}
std::array<Tensor*, 2> records_of(CellLoopBackward& loop) {
  return {&loop.dx_gates, &loop.dh_gates};
}

class ChainFinder {
 public:
  explicit ChainFinder(const StepGraph& graph) : graph_(graph) {}

  std::vector<Chain> chains(size_t most_calls) const {
    std::vector<Chain> found;
    std::unordered_map<size_t, size_t> chain_by_end;
    for (size_t position = 0; position < graph_.primitives.size(); ++position) {
      const auto* loop = std::get_if<CellLoop>(&graph_.primitives[position]);
      if (loop == nullptr || loop->layers.reverse || loop->layers.lengths.defined()) continue;
      const std::optional<size_t> backward = backward_of(position);
      if (!records_can_move(position, backward)) continue;
      auto end = chain_by_end.end();
      if (loop->h0.defined() && graph_.writers(graph_.buffer_of(loop->h0)).size() == 1)
        end = chain_by_end.find(graph_.writers(graph_.buffer_of(loop->h0))[0]);
      const bool goes_on = end != chain_by_end.end() &&
                           found[end->second].forward.size() < most_calls &&
                           continues(found[end->second], position, backward);
      const size_t index = goes_on ? chain_by_end.extract(end).mapped() : found.size();
      found.resize(std::max(found.size(), index + 1));
      found[index].forward.push_back(position);
      if (backward) found[index].backward.push_back(*backward);
      chain_by_end[position] = index;
    }
    std::erase_if(found, [](const Chain& chain) { return chain.forward.size() < kLeastRepeats; });
    return found;
  }

 private:
  template <class Loop>
  const Loop& at(size_t position) const {
    return std::get<Loop>(graph_.primitives[position]);
  }

  std::optional<size_t> backward_of(size_t forward) const {
    for (size_t reader : graph_.readers(graph_.buffer_of(at<CellLoop>(forward).layers.previous))) {
      if (std::holds_alternative<CellLoopBackward>(graph_.primitives[reader])) return reader;
    }
    return std::nullopt;
  }

  /// Whether all other work sees the call's records a layer at a time.
  bool records_can_move(size_t forward, std::optional<size_t> backward) const {
    const auto can_move = [&](const Tensor* record) {
      if (!record->defined()) return true;
      const size_t buffer = graph_.buffer_of(*record);
      const int64_t slab = record->numel() / record->size(0);
      bool fits = graph_.is_whole_temporary(*record) && graph_.writers(buffer).size() == 1;
      for (size_t reader : graph_.readers(buffer)) {
        if (reader == backward) continue;
        fits &= !std::holds_alternative<CellLoopBackward>(graph_.primitives[reader]);
        for (const Use& use : graph_.uses(reader)) {
          const Layout& view = use.tensor.layout();
          fits &= use.buffer != buffer || first_element(view) % slab + view.span() < slab;
        }
      }
      return fits;
    };
    const auto all_can_move = [&](auto loop) {
      return std::ranges::all_of(records_of(loop), can_move);
    };
    return all_can_move(at<CellLoop>(forward)) &&
           (!backward || all_can_move(at<CellLoopBackward>(*backward)));
  }

  /// Whether `taken` is `given`, and nothing else sees it. A detached state hands no gradient over.
  bool is_handed_over(const Tensor& given, const Tensor& taken) const {
    if (!given.defined() || !is_same(given, taken)) return false;
    const size_t buffer = graph_.buffer_of(given);
    return !graph_.buffers[buffer].kept && graph_.readers(buffer).size() == 1 &&
           graph_.writers(buffer).size() == 1;
  }

  /// Whether the call's input is what one of the chain's gave, with no work between.
  bool is_fed_back(const Chain& chain, const CellLoop& loop) const {
    return std::ranges::any_of(graph_.writers(graph_.buffer_of(loop.x)), [&](size_t writer) {
      return std::ranges::binary_search(chain.forward, writer);
    });
  }

  bool continues(const Chain& chain, size_t forward, std::optional<size_t> backward) const {
    const CellLoop &last = at<CellLoop>(chain.forward.back()), &next = at<CellLoop>(forward);
    const bool has_cell = last.cn.defined();
    if (last.layers.stack != next.layers.stack || !is_alike(last.x, next.x) ||
        chain.backward.empty() == backward.has_value() ||
        !std::ranges::equal(last.layers.weights, next.layers.weights, is_same) ||
        !is_handed_over(last.hn, next.h0) || (has_cell && !is_handed_over(last.cn, next.c0)) ||
        is_fed_back(chain, next))
      return false;
    if (!backward) return true;
    const auto &earlier = at<CellLoopBackward>(chain.backward.back()),
               &later = at<CellLoopBackward>(*backward);
    return is_handed_over(later.dh0, earlier.dhn) &&
           (!has_cell || is_handed_over(later.dc0, earlier.dcn)) &&
           is_alike(earlier.dy, later.dy) && is_alike(earlier.dx, later.dx) &&
           *backward < chain.backward.back();
  }

  const StepGraph& graph_;
};

/// Replaces chains whose calls follow each other with one call each.
class ChainJoiner {
 public:
  explicit ChainJoiner(StepGraph& graph) : graph_(graph) {}

  void join(const Chain& chain) {
    auto calls = calls_at<CellLoop>(chain.forward);
    CellLoop whole = joined(calls, chain.forward, &CellLoop::x, &CellLoop::y);
    whole.hn = calls.back().hn;
    whole.cn = calls.back().cn;
    graph_.replace(chain.forward.front(), whole);
    if (chain.backward.empty()) return;

    auto passes = calls_at<CellLoopBackward>(chain.backward);
    CellLoopBackward backward =
        joined(passes, chain.backward, &CellLoopBackward::dy, &CellLoopBackward::dx);
    backward.layers = whole.layers;
    backward.dhn = passes.back().dhn;
    backward.dcn = passes.back().dcn;
    graph_.replace(chain.backward.back(), backward);
  }

  /// Closes the graph's gaps, and points the readers of the calls' records at the joined ones.
  void finish() {
    graph_.change_tensors([&](Tensor& x) {
      const auto place = places_.find(graph_.buffer_of(x));
      if (place == places_.end()) return;
      const Tensor& part = place->second;
      const int64_t slab = part.numel() / part.size(0), layer = first_element(x.layout()) / slab;
      const int64_t shift = part.layout().offset + layer * (part.stride(0) - slab);
      x = part.alias({x.shape(), x.strides(), x.layout().offset + shift});
    });
  }

 private:
  template <class Loop>
  std::vector<Loop> calls_at(const Group& positions) const {
    std::vector<Loop> calls;
    for (size_t position : positions) calls.push_back(std::get<Loop>(graph_.primitives[position]));
    return calls;
  }

  /// The first call, made to cover the steps of all. Its input and output sequences are copied from
  /// and to theirs, which later passes do for all the steps at once.
  template <class Loop>
  Loop joined(std::vector<Loop>& calls, const Group& positions, Tensor Loop::* input,
              Tensor Loop::* output) {
    Loop whole = calls[0];
    const int64_t steps = whole.layers.stack.steps;
    whole.layers.stack.steps *= std::ssize(calls);
    const auto lengthen = [&](Tensor& x, int dim) {
      if (x.defined())
        x = graph_.temporary(x.shape().with(dim, whole.layers.stack.steps), x.dtype(), x.device());
    };
    lengthen(whole.*input, 0);
    lengthen(whole.*output, 0);
    const auto records = records_of(whole);
    for (Tensor* record : records) lengthen(*record, 1);

    const auto [first, last] = std::ranges::minmax(positions);
    for (int64_t i = 0; i < std::ssize(calls); ++i) {
      const auto part = [&](const Tensor& x, int dim) {
        return views::slice(x, dim, i * steps, steps);
      };
      if ((whole.*input).defined())
        graph_.insert_before(first, prim::Map{value_of(calls[i].*input), {part(whole.*input, 0)}});
      if ((whole.*output).defined())
        graph_.insert_before(last, prim::Map{value_of(part(whole.*output, 0)), {calls[i].*output}});
      for (size_t r = 0; r < records.size(); ++r) {
        if (records[r]->defined())
          places_[graph_.buffer_of(*records_of(calls[i])[r])] = part(*records[r], 1);
      }
      if (positions[i] != first) graph_.remove(positions[i]);
    }
    return whole;
  }

  StepGraph& graph_;
  /// The steps of a joined record that each call's own has become.
  std::unordered_map<size_t, Tensor> places_;
};

bool is_one_cell(const prim::CellLayers& layers) {
  return layers.stack.steps == 1 && layers.stack.layers == 1 && !layers.lengths.defined();
}

/// Takes the gradient that the next step hands back out of a sum that only `reader` reads.
Tensor take_handed_back(StepGraph& graph, const Tensor& sum, size_t reader) {
  const auto maker_for = [&](const Tensor& x, size_t user) {
    return x.is_contiguous() && graph.readers(x) == std::vector{user} ? graph.maker_of(x)
                                                                      : std::nullopt;
  };
  const std::optional<size_t> maker = maker_for(sum, reader);
  const auto* addition = maker ? graph.as<prim::Map>(*maker) : nullptr;
  if (addition == nullptr || !computes(addition->formula, kAddition) ||
      !addition->outputs[0].is_contiguous())
    return {};
  const Operands terms = addition->formula.operands;
  for (const size_t side : {0, 1}) {
    const Tensor& term = terms[side].tensor;
    if (!terms[side].is_tensor() || term.numel() != sum.numel() || term.dtype() != sum.dtype() ||
        same_operand(terms[0], terms[1]))
      continue;
    const std::optional<size_t> source = maker_for(term, *maker);
    const auto* next = source ? graph.as<CellLoopBackward>(*source) : nullptr;
    if (next != nullptr && next->dh0.defined() && next->dh0.storage() == term.storage()) {
      graph.replace(*maker, prim::Map{value_of(terms[1 - side]), addition->outputs});
      return next->dh0;
    }
    if (Tensor found = take_handed_back(graph, term, *maker); found.defined()) return found;
  }
  return {};
}

/// A cell gives one tensor as both its output and its state. Only the next step need take it for
/// the state, which makes a chain of the steps.
void part_outputs_from_states(StepGraph& graph, size_t position) {
  if (const auto* cell = graph.as<CellLoop>(position);
      cell != nullptr && is_one_cell(cell->layers) && graph.maker_of(cell->y) &&
      graph.maker_of(cell->hn)) {
    for (const size_t reader : std::vector(graph.readers(cell->hn))) {
      Primitive work = graph.primitives[reader];
      const auto* next = std::get_if<CellLoop>(&work);
      for_each_tensor(work, [&](Tensor& x, Fields::Access /*access*/) {
        if (x.storage() == cell->hn.storage() && (next == nullptr || &x != &next->h0))
          x = cell->y.alias(x.layout());
      });
      graph.replace(reader, std::move(work));
    }
  }
  if (const auto* found = graph.as<CellLoopBackward>(position);
      found != nullptr && is_one_cell(found->layers) && !found->dy.defined() &&
      found->dhn.defined()) {
    CellLoopBackward cell = *found;
    cell.dy = cell.dhn;
    cell.dhn = take_handed_back(graph, cell.dy, position);
    if (cell.dhn.defined()) cell.dhn = views::reshape(cell.dhn, cell.dy.shape());
    graph.replace(position, std::move(cell));
  }
}

bool follow_each_other(const Group& positions) {
  return positions.empty() ||
         std::ranges::max(positions) - std::ranges::min(positions) + 1 == positions.size();
}

}  // namespace

void join_steps(StepGraph& graph) {
  for (size_t position = 0; position < graph.primitives.size(); ++position)
    part_outputs_from_states(graph, position);
  if (ChainFinder(graph).chains(kLeastRepeats).empty()) return;
  rewrite_within_memory(graph, [](StepGraph& trial, int64_t most_bytes) {
    const size_t most_calls = most_bytes / kBytesAroundCall;
    std::vector<Group> groups;
    for (const Chain& chain : ChainFinder(trial).chains(most_calls)) {
      groups.push_back(chain.forward);
      if (!chain.backward.empty())
        groups.emplace_back(chain.backward.rbegin(), chain.backward.rend());
    }
    bring_together(trial, groups);
    ChainJoiner joiner(trial);
    for (const Chain& chain : ChainFinder(trial).chains(most_calls)) {
      if (follow_each_other(chain.forward) && follow_each_other(chain.backward)) joiner.join(chain);
    }
    joiner.finish();
  });
}

}  // namespace mezzo::capturing

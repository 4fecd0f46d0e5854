#include "mezzo/capture/graph/joining.h"
#include "mezzo/capture/graph/passes.h"
#include "mezzo/capture/loops/batched_forms.h"

namespace mezzo::capturing {
namespace {

/// The buffers that a primitive writes, if it is the only one to write them and they die within the
/// step, so that its readers may as well read equal ones.
std::optional<std::vector<size_t>> private_results(const StepGraph& graph, size_t position) {
  std::vector<size_t> results;
  for (const Use& use : graph.uses(position)) {
    if (!use.writes()) continue;
    if (graph.buffers[use.buffer].kept || graph.writers(use.buffer).size() > 1) return {};
    results.push_back(use.buffer);
  }
  return results;
}

}  // namespace

void eliminate_common_subexpressions(StepGraph& graph) {
  // The earliest buffer that is known to hold the same as each, and how often each was written.
  std::vector<size_t> earliest(graph.buffers.size());
  std::vector<int64_t> versions(graph.buffers.size());
  for (size_t i = 0; i < earliest.size(); ++i) earliest[i] = i;
  std::map<Structure, std::vector<size_t>> equal_work;
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    const std::vector<Use> uses = graph.uses(position);
    for (const Use& use : uses) versions[use.buffer] += static_cast<int64_t>(use.writes());
    const std::optional<std::vector<size_t>> results = private_results(graph, position);
    if (!results || !can_batch(graph.primitives[position])) continue;

    Structure work = structure_of(graph.primitives[position]);
    for (const Use& use : uses) {
      const auto result = std::ranges::find(*results, use.buffer);
      const bool is_own = result != results->end();
      work.insert(work.end(), {is_own ? ~(result - results->begin())
                                      : static_cast<int64_t>(earliest[use.buffer]),
                               is_own ? use.tensor.storage()->bytes() : versions[use.buffer],
                               use.tensor.layout().offset});
    }
    std::vector<size_t>& positions = equal_work[std::move(work)];
    positions.push_back(position);
    const std::vector<size_t> firsts = *private_results(graph, positions[0]);
    for (size_t i = 0; i < firsts.size(); ++i) earliest[(*results)[i]] = firsts[i];
  }

  std::vector<bool> is_dropped(graph.buffers.size());
  for (const auto& [work, positions] : equal_work) {
    if (std::ranges::all_of(graph.uses(positions[0]), &Use::writes)) continue;
    for (size_t position : std::span(positions).subspan(1)) {
      // Work that is done again much later may be meant to be, as activation checkpointing's is.
      // And two equal terms are better left to their two long sums.
      const bool is_near_map =
          position - positions[0] <= kFarthest && graph.as<prim::Map>(position) != nullptr;
      if (positions.size() < kLeastRepeats && !is_near_map) continue;
      for (const Use& use : graph.uses(position))
        is_dropped[use.buffer] = is_dropped[use.buffer] || use.writes();
      graph.remove(position);
    }
  }
  graph.change_tensors([&](Tensor& x) {
    if (const size_t buffer = graph.buffer_of(x); is_dropped[buffer])
      x = Tensor(graph.buffers[earliest[buffer]].stand_in, x.dtype(), x.layout());
  });
}

}  // namespace mezzo::capturing

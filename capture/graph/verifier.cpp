#include "mezzo/capture/graph/verifier.h"

#include "mezzo/lowering/well_formed.h"

namespace mezzo::capturing {
namespace {

/// The first primitive that reads a part of a temporary which nothing has written by then.
std::optional<size_t> reader_of_nothing(const StepGraph& graph) {
  // For each buffer, the end of each range of bytes, by its beginning.
  std::vector<std::multimap<int64_t, int64_t>> written(graph.buffers.size());
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    const std::vector<Use> uses = graph.uses(position);
    for (const Use& use : uses) {
      if (use.writes()) written[use.buffer].insert(byte_range(use.tensor));
    }
    for (const Use& use : uses) {
      const auto [begin, end] = byte_range(use.tensor);
      const auto& ranges = written[use.buffer];
      const auto fills = [begin = begin](const auto& range) { return range.second > begin; };
      if (!graph.is_kept(use.tensor) && use.tensor.numel() > 0 &&
          std::none_of(std::reverse_iterator(ranges.lower_bound(end)), ranges.rend(), fills))
        return position;
    }
  }
  return std::nullopt;
}

}  // namespace

void verify(const StepGraph& graph, const StepGraph& before, const char* pass) {
  const std::string blame = concat("capture: after the pass ", pass, ", ");
  for (const Primitive& primitive : graph.primitives) {
    const char* flaw = flaw_in(primitive);
    MEZZO_CHECK(flaw == nullptr, blame, "a ", name_of(primitive), " has ", flaw);
  }
  const std::optional<size_t> reader = reader_of_nothing(graph);
  MEZZO_CHECK(!reader || reader_of_nothing(before), blame, "a ", name_of(graph.primitives[*reader]),
              " reads memory that nothing has written");
  const StepGraph relisted(graph.primitives, graph.buffers);
  for (size_t i = 0; i < graph.buffers.size(); ++i) {
    MEZZO_CHECK(graph.readers(i) == relisted.readers(i) && graph.writers(i) == relisted.writers(i),
                blame, "the list of a buffer's users is out of date");
    MEZZO_CHECK(!graph.buffers[i].kept || graph.writers(i).empty() == before.writers(i).empty(),
                blame, "other lasting memory is written than before");
  }
}

}  // namespace mezzo::capturing

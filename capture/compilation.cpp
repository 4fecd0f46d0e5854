#include "mezzo/capture/compilation.h"

#include "mezzo/capture/explanation.h"
#include "mezzo/capture/passes/passes.h"
#include "mezzo/core/backend.h"

namespace mezzo::capturing {

Compilation compile(Recording& recording, const std::set<std::string>& disabled_passes) {
  StepGraph graph(std::move(recording.primitives()), std::move(recording.buffers()));
  const size_t recorded = graph.primitives.size();
  for (const Pass& pass : kPasses) {
    if (disabled_passes.contains(pass.name)) continue;
    pass.run(graph);
    graph.close_gaps();
  }
  Compilation compilation;
  const std::string listing = explain(graph, recorded, bind_memory(graph, recording.device()));
  for (size_t i = 0; i < graph.buffers.size(); ++i) {
    if (graph.buffers[i].kept && !graph.writers(i).empty())
      compilation.written.push_back(graph.buffers[i].kept);
  }
  compilation.executable = backend(recording.device()).compile({std::move(graph.primitives)});
  compilation.explanation = concat(compilation.executable->launches(), " launches for ", listing);
  return compilation;
}

}  // namespace mezzo::capturing

#include "mezzo/cuda/runtime/graph.h"

namespace mezzo::cuda {

Graph::Graph(Gpu& gpu, const std::function<void()>& queue, size_t branches,
             std::shared_ptr<GraphScratch> scratch)
    : scratch_(std::move(scratch)) {
  CudaStream &previous = gpu.stream(), &recording = gpu.recording_stream(0);
  gpu.recording_stream(branches - 1);  // Made now, as that cannot fail safely later.
  // Relaxed, so that scratch memory can be allocated, and other threads carry on.
  check(cudaStreamBeginCapture(recording.get(), cudaStreamCaptureModeRelaxed), "begin a graph");
  for (size_t branch = 0; branch < branches; ++branch) {
    if (scratch_->branches.size() == branch) scratch_->branches.emplace_back(gpu.allocator());
    scratch_->branches[branch].memory.lend_to(gpu.recording_stream(branch).get());
    gpu.swap_counters(gpu.recording_stream(branch), scratch_->branches[branch].counters);
  }
  gpu.set_stream(recording);
  std::exception_ptr error;
  try {
    queue();
  } catch (...) {
    error = std::current_exception();
  }
  gpu.set_stream(previous);
  for (size_t branch = 0; branch < branches; ++branch) {
    scratch_->branches[branch].memory.take_from(gpu.recording_stream(branch).get());
    gpu.swap_counters(gpu.recording_stream(branch), scratch_->branches[branch].counters);
  }
  cudaGraph_t recorded = nullptr;
  const cudaError_t status = cudaStreamEndCapture(recording.get(), &recorded);
  Owned<cudaGraph_t, cudaGraphDestroy> graph;
  graph.reset(recorded);
  if (error) std::rethrow_exception(error);
  check(status, "end a graph");
  check(cudaGraphGetNodes(recorded, nullptr, &nodes_), "count a graph's nodes");
  executable_ = decltype(executable_)::make(cudaGraphInstantiateWithFlags, recorded,
                                            cudaGraphInstantiateFlagUseNodePriority);
}

void Graph::launch(Gpu& gpu) const {
  check(cudaGraphLaunch(executable_.get(), gpu.stream().get()), "launch a graph");
}

void RecurringCalls::run(Gpu& gpu, const std::vector<void*>& addresses,
                         const std::function<void()>& queue) {
  if (gpu.is_recording()) return queue();
  constexpr size_t kMostRemembered = 2048;
  if (graphs_.size() > kMostRemembered) graphs_.clear();
  const auto [entry, is_new] = graphs_.try_emplace(addresses);
  if (is_new) return queue();
  if (!entry->second) entry->second = std::make_unique<Graph>(gpu, queue);
  entry->second->launch(gpu);
}

}  // namespace mezzo::cuda

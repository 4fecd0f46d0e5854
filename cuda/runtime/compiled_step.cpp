#include "mezzo/cuda/runtime/compiled_step.h"

#include "mezzo/cuda/run_any.h"

namespace mezzo::cuda {
namespace {

OwnedEvent mark(const CudaStream& stream) {
  auto event = OwnedEvent::make(cudaEventCreateWithFlags, cudaEventDisableTiming);
  check(cudaEventRecord(event.get(), stream.get()), "mark a branch of a graph");
  return event;
}

void wait_for(const OwnedEvent& event, const CudaStream& stream) {
  check(cudaStreamWaitEvent(stream.get(), event.get()), "join branches of a graph");
}

size_t count_branches(const Schedule& schedule) {
  int last = 0;
  for (const Schedule::Place& place : schedule.places) last = std::max(last, place.branch);
  return last + 1;
}

std::shared_ptr<GraphScratch> scratch_of(const Schedule& schedule) {
  if (!schedule.scratch->has_value()) *schedule.scratch = std::make_shared<GraphScratch>();
  return std::any_cast<std::shared_ptr<GraphScratch>>(*schedule.scratch);
}

int64_t nodes_so_far(const CudaStream& recording) {
  cudaStreamCaptureStatus status{};
  cudaGraph_t graph = nullptr;
  size_t nodes = 0;
  check(cudaStreamGetCaptureInfo(recording.get(), &status, nullptr, &graph), "inspect a graph");
  check(cudaGraphGetNodes(graph, nullptr, &nodes), "count a graph's nodes");
  return static_cast<int64_t>(nodes);
}

/// Returns the `node_ends`.
std::vector<int64_t> queue_on_branches(Gpu& gpu, const Schedule& schedule) {
  std::map<size_t, OwnedEvent> awaited;
  for (const Schedule::Place& place : schedule.places) {
    for (size_t position : place.waits) awaited.try_emplace(position);
  }
  const size_t branches = count_branches(schedule);
  const CudaStream& trunk = gpu.recording_stream(0);
  const OwnedEvent start = mark(trunk);
  for (size_t branch = 1; branch < branches; ++branch)
    wait_for(start, gpu.recording_stream(branch));

  std::vector<int64_t> node_ends;
  for (size_t position = 0; position < schedule.primitives.size(); ++position) {
    const Schedule::Place& place = schedule.places[position];
    CudaStream& stream = gpu.recording_stream(place.branch);
    for (size_t earlier : place.waits) wait_for(awaited[earlier], stream);
    gpu.set_stream(stream);
    run_any(gpu, schedule.primitives[position]);
    node_ends.push_back(nodes_so_far(stream));
    if (const auto found = awaited.find(position); found != awaited.end())
      found->second = mark(stream);
  }
  for (size_t branch = 1; branch < branches; ++branch)
    wait_for(mark(gpu.recording_stream(branch)), trunk);
  return node_ends;
}

}  // namespace

CompiledStep::CompiledStep(Gpu& gpu, Schedule schedule)
    : gpu_(gpu),
      schedule_(std::move(schedule)),
      storages_(gpu.device()),
      graph_(
          gpu, [&] { node_ends_ = queue_on_branches(gpu, schedule_); }, count_branches(schedule_),
          scratch_of(schedule_)) {
  for (const Primitive& primitive : schedule_.primitives) storages_.add(primitive);
}

void CompiledStep::run() {
  const GpuLock lock(gpu_);
  if (gpu_.has_several_streams()) {
    storages_.order_after_other_users(gpu_);
    storages_.note_use(gpu_);
  }
  graph_.launch(gpu_);
}

}  // namespace mezzo::cuda

#include "mezzo/cuda/compiled_step.h"

#include "mezzo/cuda/run_any.h"

namespace mezzo::cuda {
namespace {

using Event = Owned<cudaEvent_t, cudaEventDestroy>;

Event mark(const CudaStream& stream) {
  auto event = Event::make(cudaEventCreateWithFlags, cudaEventDisableTiming);
  check(cudaEventRecord(event.get(), stream.get()), "mark a branch of a graph");
  return event;
}

void wait_for(const Event& event, const CudaStream& stream) {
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

void queue_on_branches(Gpu& gpu, const Schedule& schedule) {
  std::map<size_t, Event> awaited;
  for (const Schedule::Place& place : schedule.places) {
    for (size_t position : place.waits) awaited.try_emplace(position);
  }
  const size_t branches = count_branches(schedule);
  const CudaStream& trunk = gpu.recording_stream(0);
  const Event start = mark(trunk);
  for (size_t branch = 1; branch < branches; ++branch)
    wait_for(start, gpu.recording_stream(branch));

  for (size_t position = 0; position < schedule.primitives.size(); ++position) {
    const Schedule::Place& place = schedule.places[position];
    CudaStream& stream = gpu.recording_stream(place.branch);
    for (size_t earlier : place.waits) wait_for(awaited[earlier], stream);
    gpu.set_stream(stream);
    run_any(gpu, schedule.primitives[position]);
    if (const auto found = awaited.find(position); found != awaited.end())
      found->second = mark(stream);
  }
  for (size_t branch = 1; branch < branches; ++branch)
    wait_for(mark(gpu.recording_stream(branch)), trunk);
}

}  // namespace

CompiledStep::CompiledStep(Gpu& gpu, Schedule schedule)
    : gpu_(gpu),
      schedule_(std::move(schedule)),
      storages_(gpu.device()),
      graph_(
          gpu, [&] { queue_on_branches(gpu, schedule_); }, count_branches(schedule_),
          scratch_of(schedule_)) {
  for (const Primitive& primitive : schedule_.primitives) storages_.add(primitive);
}

void CompiledStep::run() {
  const Turn turn(gpu_);
  if (gpu_.has_several_streams()) storages_.note_use(gpu_);
  graph_.launch(gpu_);
}

}  // namespace mezzo::cuda

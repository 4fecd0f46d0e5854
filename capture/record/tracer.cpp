#include "mezzo/capture/record/tracer.h"

#include "mezzo/capture/schedule/dependencies.h"
#include "mezzo/core/stream_order.h"

namespace mezzo::capturing {

Tracer::Tracer(std::shared_ptr<ReplayCache> cache, bool is_watching)
    : Recorder(is_watching), cache_(std::move(cache)), queue_([this] { run_queued(); }) {}

void Tracer::trace(const std::function<void()>& work) {
  try {
    const Scope scope(this);
    work();
  } catch (...) {
    run_queued();
    throw;
  }
  run_queued();
}

const char* Tracer::reason_to_run_now(const Primitive& primitive, Device device,
                                      const Hazards& hazards) {
  if (std::holds_alternative<prim::Transfer>(primitive)) return "copies between devices";
  if (hazards.is_reachable) return "uses memory that NumPy, another library or a pointer can reach";
  if (device.is_cpu() && cache_->uses_gpu()) return "works on the CPU beside a GPU";
  return queue_.bit() == 0 ? "runs on too many threads at once" : nullptr;
}

bool Tracer::take(Primitive& primitive, Device device, const Hazards& hazards) {
  if (const char* reason = reason_to_run_now(primitive, device, hazards)) {
    forbid_skipping(reason);
    // All ranks have to meet their collectives in one order.
    if (is_collective(primitive)) run_queued();
    return false;
  }
  run_queues(hazards.queues & ~queue_.bit());
  // Before the lock, as finding it may run other code.
  std::string line = hazards.may_fail || cache_->wants_lines() ? user_line() : "";
  const auto lock = queue_.lock();
  Stream* stream = device.is_cpu() ? nullptr : &backend(device).current_stream();
  if (recording_ &&
      (recording_->device() != device || stream_ != stream || cut_points_.contains(point_)))
    run_queued();
  if (!recording_) {
    recording_ = std::make_shared<Recording>(queue_.bit(), device);
    stream_ = stream;
    cut_points_ = cache_->cut_points();
    point_ = 0;
    if (!device.is_cpu()) cache_->uses_gpu() = true;
  }
  point_ = CutPoints::after(point_, primitive);
  recording_->add(std::move(primitive), std::move(line));
  return true;
}

void Tracer::run_queued() {
  const auto lock = queue_.lock();
  if (!recording_) return;
  const std::shared_ptr<Recording> recording = std::exchange(recording_, nullptr);
  const std::vector<std::function<void()>> afterwards = std::exchange(afterwards_, {});
  begin_part();
  const Scope unrecorded(nullptr);
  const BackendScope running;
  std::optional<StreamScope> on_its_stream;
  if (stream_ != nullptr) on_its_stream.emplace(*stream_);

  recording->finish();
  try {
    const std::shared_ptr<Replay> replay = cache_->run(recording, tally_);
    if (is_watching() && replay && tally_.parts == 1) replayed_ = {replay, recording->arguments()};
  } catch (...) {
    recording->let_go();
    throw;
  }
  recording->let_go();
  for (const std::function<void()>& action : afterwards) action();
}

void Tracer::after_queued(const std::function<void()>& action) {
  const auto lock = queue_.lock();
  recording_ ? afterwards_.push_back(action) : action();
}

void Tracer::forbid_skipping(std::string_view reason) {
  const auto lock = queue_.lock();
  if (obstacle_.empty()) obstacle_ = reason;
}

Tally Tracer::take_tally() {
  const auto lock = queue_.lock();
  return std::exchange(tally_, {});
}

size_t Tracer::queued() const {
  const auto lock = queue_.lock();
  return recording_ ? recording_->size() : 0;
}

}  // namespace mezzo::capturing

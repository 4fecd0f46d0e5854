#pragma once

#include "mezzo/capture/record/replay_cache.h"

namespace mezzo::capturing {

/// Queues primitives, and hands them to a cache in parts. A part ends when something needs its
/// results, or when work goes on with another device or stream.
class Tracer : public Recorder {
 public:
  /// A part as a replay has run it.
  struct Replayed {
    std::shared_ptr<Replay> replay;
    Arguments arguments;
  };

  explicit Tracer(std::shared_ptr<ReplayCache> cache, bool is_watching = false);

  /// Is this thread's recorder while `work` runs. What that has queued runs even if it raises.
  void trace(const std::function<void()>& work);

  bool take(Primitive& primitive, Device device, const Hazards& hazards) override;
  void run_queued() override;
  void after_queued(const std::function<void()>& action) override;
  std::weak_ptr<BackwardTracer> note_tape_entry() override { return cache_; }
  void forbid_skipping(std::string_view reason) override;

  /// Of the parts since the last call of it.
  Tally take_tally();
  /// Why the code that was traced could not be skipped. It completes "because it ...".
  const std::string& obstacle() const { return obstacle_; }
  /// The last part, if the call is watched.
  Replayed& replayed() { return replayed_; }
  using Recorder::host_states;

 protected:
  ReplayCache& cache() const { return *cache_; }
  size_t queued() const;

 private:
  /// Null if the primitive can wait.
  const char* reason_to_run_now(const Primitive& primitive, Device device, const Hazards& hazards);

  std::shared_ptr<ReplayCache> cache_;
  std::shared_ptr<Recording> recording_;
  Stream* stream_ = nullptr;
  CutPoints cut_points_;
  CutPoints::Point point_ = 0;
  std::vector<std::function<void()>> afterwards_;
  Tally tally_;
  std::string obstacle_;
  Replayed replayed_;
  /// The last member, so that no other thread is still inside when the others go.
  WorkQueue queue_;
};

}  // namespace mezzo::capturing

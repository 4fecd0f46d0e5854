#pragma once

#include <list>

#include "mezzo/capture/record/cut_points.h"
#include "mezzo/capture/record/replay.h"
#include "mezzo/capture/stats.h"
#include "mezzo/core/recorder.h"

namespace mezzo::capturing {

/// What became of the parts that one call has queued.
struct Tally {
  int64_t parts = 0, new_parts = 0, compiled_parts = 0;
  /// Primitives in all, and in the parts that had been seen before.
  size_t primitives = 0, repeated = 0;
  /// The largest of the new parts, without its arguments.
  std::shared_ptr<const Recording> novelty;
};

/// The recordings of one step. Work that comes for the first time runs as it is, which leaves what
/// only a first call does uncompiled, and lets backends choose their kernels. Work that comes again
/// is compiled, and from then on replayed. Threads may share one.
class ReplayCache : public BackwardTracer, public std::enable_shared_from_this<ReplayCache> {
 public:
  /// How many compiled recordings are kept.
  static constexpr size_t kCapacity = 64;

  /// Parts of fewer than `least_primitives` are never compiled.
  explicit ReplayCache(std::set<std::string> disabled_passes, size_t least_primitives = 1);

  /// Runs a finished recording. Returns the replay that did it, if one did.
  std::shared_ptr<Replay> run(const std::shared_ptr<Recording>& recording, Tally& tally);
  /// Runs a replay for a call that skips the step's code.
  void run_skipping(Replay& replay, const Arguments& arguments);
  void trace(const std::function<void()>& work) override;

  /// Counts a call that is not to be traced, as the step has not repeated itself for long.
  bool takes_a_rest();
  void count_eager_call();
  /// Counts a traced call, and warns once if the step never repeats.
  void count(const Tally& tally);

  CutPoints cut_points() const;
  /// Whether a call should note the user's line of each primitive, for that warning.
  bool wants_lines() const { return wants_lines_; }
  /// Once a step has used a GPU, its work on the CPU is taken to be the preparation of data.
  std::atomic<bool>& uses_gpu() { return uses_gpu_; }

  CaptureStats stats() const;
  /// Why the latest calls were recorded, and for each recording its work and its memory plan.
  std::string explain() const;

 private:
  struct Sighting {
    size_t hash;
    VaryingNumbers numbers;
    std::vector<std::weak_ptr<Storage>> storages;
    bool is_too_large = false;
  };
  struct Entry {
    std::shared_ptr<Replay> replay;
    uint64_t last_used;
  };

  std::shared_ptr<Replay> compile_and_run(const Recording& recording, Sighting& sighting);
  bool makes_room();
  std::shared_ptr<Workspace> workspace_on(Device device);
  void note_reason(const std::string& reason);

  const std::set<std::string> disabled_passes_;
  const size_t least_primitives_;
  std::atomic<bool> wants_lines_ = false, uses_gpu_ = false;

  mutable std::mutex mutex_;
  /// Both have the most recently used first.
  std::list<Entry> entries_;
  std::list<Sighting> sightings_;
  uint64_t runs_ = 0;
  /// Each lives as long as a replay that uses it.
  std::vector<std::weak_ptr<Workspace>> workspaces_;

  CaptureStats stats_;
  std::list<std::string> reasons_;
  std::shared_ptr<const Recording> last_novelty_;
  bool last_call_was_new_ = false;
  CutPoints cut_points_;
  int64_t calls_without_repeat_ = 0, rest_left_ = 0, rests_ = 0;
  bool has_warned_ = false;
};

}  // namespace mezzo::capturing

#pragma once

#include <any>
#include <functional>
#include <list>
#include <set>
#include <string>

#include "mezzo/core/tensor.h"

namespace mezzo {
namespace capturing {
class Arena;
class SharedGradients;
}  // namespace capturing

/// What a step returns: its tensors, and whatever a caller needs to rebuild the value around them.
struct StepResult {
  Tensors tensors;
  std::any structure;
  /// Differs whenever `structure` does.
  std::string structure_key;
};

struct CaptureStats {
  /// Calls that ran the step's code while it was recorded, ran it unrecorded, or replayed it.
  int64_t recorded = 0, eager = 0, replayed = 0;
  /// Recordings that were made ready for replay.
  int64_t compiled = 0;
};

/// While one lives, captured steps on this thread run eagerly, so that their code can be watched.
class EagerScope {
 public:
  EagerScope();
  EagerScope(const EagerScope&) = delete;
  EagerScope& operator=(const EagerScope&) = delete;
  ~EagerScope();
};

/// Decides, for each call of one step, whether to record it, replay it or just run it. Every call
/// has the effect of exactly one call. A recording is replayed only once a second call has repeated
/// it, which leaves first-call work, such as making optimizer state, out of it.
class StepCache {
 public:
  using Body = std::function<StepResult(const Tensors& inputs)>;

  /// How many combinations of input shapes, settings and modes are remembered.
  static constexpr size_t kCapacity = 32;

  static std::vector<std::string> pass_names();

  /// Passes are turned off to find a fault or to measure a gain.
  explicit StepCache(std::set<std::string> disabled_passes = {});
  StepCache(const StepCache&) = delete;
  StepCache& operator=(const StepCache&) = delete;
  ~StepCache();

  /// `settings` stands for the arguments that are not tensors. The results are copies, without
  /// history, so they stay valid.
  StepResult call(const Tensors& inputs, const std::string& settings, const Body& body);

  const CaptureStats& stats() const { return stats_; }
  /// Why the latest calls were recorded, and for each recording its work and its memory plan.
  std::string explain() const;

 private:
  struct Variant;
  Variant& variant_for(const Tensors& inputs, const std::string& settings);
  StepResult record(Variant& variant, const Body& body);
  void note_reason(const char* reason);
  std::shared_ptr<capturing::Arena> arena_on(Device device);

  /// The most recently used first.
  std::list<Variant> variants_;
  std::set<std::string> disabled_passes_;
  /// Each lives as long as a recording that uses it.
  std::vector<std::weak_ptr<capturing::Arena>> arenas_;
  std::unique_ptr<capturing::SharedGradients> gradients_;
  CaptureStats stats_;
  std::list<std::string> reasons_;
  bool warned_of_variety_ = false;
};

}  // namespace mezzo

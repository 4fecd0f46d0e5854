#pragma once

#include <any>
#include <functional>
#include <list>
#include <mutex>
#include <set>
#include <string>

#include "mezzo/capture/stats.h"
#include "mezzo/core/recorder.h"

namespace mezzo {
namespace capturing {
class ReplayCache;
}  // namespace capturing

struct CaptureOptions {
  /// Declares that the step depends on nothing but its arguments, its tensors and Mezzo's own
  /// objects, and changes nothing else. Replays may then skip its code, which is quicker where the
  /// host is slower than the device.
  bool pure = false;
  /// Passes that are turned off, to find a fault or to measure a gain.
  std::set<std::string> disable;
};

/// What a step returns: its tensors, and whatever a caller needs to rebuild the value around them.
struct StepResult {
  Tensors tensors;
  std::any structure;
};

/// While one lives, this thread's work runs as it is dispatched, so that it can be inspected.
class EagerScope {
 public:
  EagerScope();
  EagerScope(const EagerScope&) = delete;
  EagerScope& operator=(const EagerScope&) = delete;
  ~EagerScope();

 private:
  Recorder::Scope unrecorded_{nullptr};
};

/// Decides, for each call of one step, whether to trace its code or to skip it. Either way, the
/// call has the effect of an eager one. Threads may share one.
class StepCache {
 public:
  using Body = std::function<StepResult()>;

  static std::vector<std::string> pass_names();

  explicit StepCache(CaptureOptions options = {});
  StepCache(const StepCache&) = delete;
  StepCache& operator=(const StepCache&) = delete;
  ~StepCache();

  /// `inputs` are the tensors among the arguments, and `settings` stands for the others.
  StepResult call(const Tensors& inputs, const std::string& settings, const Body& body);

  CaptureStats stats() const;
  /// The step's tier and its reason, why calls were recorded, and each recording's work.
  std::string explain() const;

 private:
  struct Variant;

  std::shared_ptr<Variant> variant_for(const Tensors& inputs, const std::string& settings);
  std::optional<StepResult> skip(Variant& variant, const Tensors& inputs);
  StepResult trace(Variant* variant, const Tensors& inputs, const Body& body);
  void set_tier(std::string tier);

  bool may_skip_;
  std::shared_ptr<capturing::ReplayCache> replays_;

  mutable std::mutex mutex_;
  /// The most recently used first.
  std::list<std::shared_ptr<Variant>> variants_;
  std::string tier_;
};

}  // namespace mezzo

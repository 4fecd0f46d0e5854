#pragma once

#include "mezzo/profiler/trace.h"

namespace mezzo::profiler {

/// A profile as a model that can be run again with one cause of slowness taken away. The host works
/// through its stretches in order, and each may queue work that a GPU does as soon as it is free.
/// Only durations enter, so neither the profiler's own time nor its slow way of replaying counts.
class Timeline {
 public:
  enum class Use : uint8_t {
    /// Python, autograd and launching: what capture removes.
    kOverhead,
    /// Primitives on the CPU, and launching a captured step.
    kComputing,
    /// In a data loader, or a long time outside any module or op.
    kLoading,
    kWaiting,
    kSetup
  };

  struct Stretch {
    Use use;
    double host = 0, device = 0;
    /// For a gap between events, the one that follows it.
    const Event* event = nullptr;
  };

  /// Of the thread that ran the most primitives, from `start` on.
  Timeline(const Trace& trace, double start);

  const std::vector<Stretch>& stretches() const { return stretches_; }
  double duration() const { return duration_; }
  /// How much sooner it would end if the host spent no time on `use`.
  double saving_without(Use use) const { return duration_ - run(use); }

 private:
  void add(const Event& event);
  double run(std::optional<Use> removed) const;

  std::vector<Stretch> stretches_;
  double duration_ = 0;
};

/// When each step ends: with an optimizer's step or a captured call or, if there is none of those,
/// with an outermost module or range.
std::vector<double> ends_of_steps(const Trace& trace);

}  // namespace mezzo::profiler

#pragma once

#include <optional>

#include "mezzo/core/origin.h"
#include "mezzo/core/services/tracer.h"
#include "mezzo/profiler/work.h"

/// All times are in microseconds, from the start of the profile.
namespace mezzo::profiler {

/// A launch on a GPU: a kernel, a copy or a fill.
struct Kernel {
  std::string name;
  int device = 0, stream = 0;
  double start = 0, duration = 0;
  bool uses_tensor_cores = false;
};

/// A span of one thread's time.
struct Event {
  Activity activity = Activity::kRange;
  std::string name, module;
  Phase phase = Phase::kForward;
  std::vector<Shape> input_shapes;
  int thread = 0;
  /// The position of the event that this is part of, which is an earlier one.
  std::optional<size_t> parent;
  double start = 0, duration = 0;
  /// What the profiler itself took, just before `start`.
  double overhead = 0;

  /// For a primitive.
  Work work;
  std::vector<Kernel> kernels;

  // These include the events inside.
  double device_time = 0;
  /// The same, but kernels that overlap share their time, so none of it is counted twice.
  double device_share = 0;
  /// In primitives: the kernels' time on a GPU, and the host's on a CPU.
  double busy_time = 0;
  /// Compiling, tuning and recording.
  double setup_time = 0;
  /// The part of `duration` that the profiler itself took.
  double inner_overhead = 0;

  double end() const { return start + duration; }
  double host_time() const { return duration - inner_overhead; }
};

/// All that a profile saw.
struct Trace {
  /// In order of their start. Every primitive is inside an op.
  std::vector<Event> events;
  /// Launched by something other than Mezzo's primitives, such as another library.
  std::vector<Kernel> other_kernels;
  /// Of each device whose primitives were timed.
  std::vector<std::pair<Device, DeviceLimits>> limits;

  /// Null if the device's primitives were not timed.
  const DeviceLimits* limits_of(Device device) const;
  /// The nearest event that is around `event`, or is it, and satisfies `matches`; or null.
  template <class Predicate>
  const Event* around(const Event& event, const Predicate& matches) const {
    const Event* found = &event;
    while (found != nullptr && !matches(found->activity))
      found = found->parent ? &events[*found->parent] : nullptr;
    return found;
  }
  /// Adds each event's times to those around it.
  void add_up();
};

/// The least time in which a device could do the arithmetic of `work`, and move its bytes.
struct Floors {
  double arithmetic = 0, memory = 0;

  Floors(const Work& work, const DeviceLimits& limits);
  double higher() const { return std::max(arithmetic, memory); }
};

inline bool is_module(Activity activity) { return activity == Activity::kModule; }

inline bool ends_step(Activity activity) {
  return activity == Activity::kStep || activity == Activity::kCapturedStep;
}

const char* name_of(Activity activity);
const char* name_of(Phase phase);

/// As in "1.23 ms".
std::string format_time(double microseconds);

}  // namespace mezzo::profiler

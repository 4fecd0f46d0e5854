#pragma once

#include <atomic>

#include "mezzo/core/origin.h"

namespace mezzo {

struct Schedule;

/// Hears of every activity on every thread. Implemented by profiler/.
class Listener {
 public:
  /// Null unless a profile is being taken. A listener is never destroyed, as other threads may
  /// still be inside it when it stops.
  static std::atomic<Listener*>& current();

  virtual ~Listener() = default;

  /// Returns the number of a span of time, or 0 if it keeps none.
  virtual uint64_t open(const SharedOrigin& origin) = 0;
  /// Called inside a primitive's span, before the primitive runs.
  virtual void describe(Primitive& primitive, Device device) = 0;
  virtual void close(uint64_t span) = 0;
};

/// Runs a recorded step one primitive at a time, each inside the activities that it came from.
void replay_for_listener(const Schedule& schedule, Device device);

}  // namespace mezzo

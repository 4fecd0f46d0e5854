#pragma once

#include <atomic>
#include <functional>

#include "mezzo/core/origin.h"

namespace mezzo {

class Executable;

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
  /// Called first in a replay's span. Returns whether it can tell the primitives' kernels apart
  /// when they run as one graph, by `Executable::node_ends`.
  virtual bool follows_graph(std::span<const int64_t> /*node_ends*/) { return false; }
  virtual void close(uint64_t span) = 0;
};

/// Calls `run` for each recorded primitive in turn, which any listener sees inside the activities
/// that it came from.
void show_to_listener(std::span<const Primitive> primitives, Device device,
                      const std::function<void(size_t)>& run);

/// Runs a recorded step, and shows it to any listener: as its graph if that can follow one, and
/// otherwise a primitive at a time.
void run_for_listener(Executable& step, Device device);

}  // namespace mezzo

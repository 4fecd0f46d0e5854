#pragma once

#include <cstdint>

#include "mezzo/core/device.h"

namespace mezzo {

class Event;

/// A queue of device work. Streams belong to their backend and live as long as the process.
class Stream {
 public:
  virtual ~Stream() = default;
  virtual Device device() const = 0;
  /// The driver's handle, for other libraries.
  virtual uintptr_t handle() const = 0;
  /// Waits for the queued work, then raises any error that it recorded.
  virtual void synchronize() = 0;
  /// Holds back later work until `event` has happened. The host does not wait.
  virtual void wait(const Event& event) = 0;
};

/// A point in a stream.
class Event {
 public:
  virtual ~Event() = default;
  virtual void record(Stream& stream) = 0;
  virtual bool has_happened() const = 0;
  virtual void synchronize() = 0;
  virtual double milliseconds_until(const Event& end) const = 0;
};

}  // namespace mezzo

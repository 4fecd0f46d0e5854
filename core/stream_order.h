#pragma once

#include "mezzo/core/backend.h"
#include "mezzo/core/recorder.h"

namespace mezzo {

/// Holds back what `later` is given from now on, until `earlier` has done what it has now.
inline void order_streams(Stream& earlier, Stream& later) {
  // Queued work is launched on the stream that was current for it, whatever this orders.
  const Recorder::Scope unrecorded(nullptr);
  const std::unique_ptr<Event> event = backend(earlier.device()).new_event();
  event->record(earlier);
  later.wait(*event);
}

/// Queues this thread's work on another stream for a while.
class StreamScope {
 public:
  explicit StreamScope(Stream& stream)
      : backend_(backend(stream.device())), outer_(backend_.current_stream()) {
    backend_.set_current_stream(stream);
  }
  StreamScope(const StreamScope&) = delete;
  StreamScope& operator=(const StreamScope&) = delete;
  ~StreamScope() { backend_.set_current_stream(outer_); }

 private:
  Backend& backend_;
  Stream& outer_;
};

}  // namespace mezzo

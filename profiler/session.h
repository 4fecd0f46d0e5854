#pragma once

#include <mutex>

#include "mezzo/core/listener.h"
#include "mezzo/profiler/profile.h"
#include "mezzo/profiler/spans.h"

namespace mezzo::profiler {

/// Makes `listener` the current one. Raises if there is another.
void begin_listening(Listener& listener);

/// Notes the spans of the one profile that a process can take at a time.
class Session : public Listener {
 public:
  static Session& get();

  void start(const Options& options);
  Trace stop();

 private:
  uint64_t open(const SharedOrigin& origin) override;
  void describe(Primitive& primitive, Device device) override;
  bool follows_graph(std::span<const int64_t> node_ends) override;
  void close(uint64_t number) override;

  /// CUPTI spends milliseconds on the first that it sees, for which no op should be blamed.
  static void make_first_launch(Device device);
  /// Whether this thread has an open span, which is then the last of its list.
  bool is_in_span() const;
  void tag_launches(uint64_t number);
  bool is_inside_step(const Span& span);
  void count_step();
  /// Stops noting, which may be long before the program asks for the result.
  void end();

  std::recursive_mutex mutex_;
  enum class State : uint8_t { kIdle, kListening, kEnded } state_ = State::kIdle;
  Options options_;
  Tracer* tracer_ = nullptr;
  std::atomic<bool> needs_first_launch_ = false;
  Spans spans_;
  std::vector<Device> devices_;
  std::vector<Tracer::Launch> launches_;
  int64_t steps_ = 0;
  /// The number of the first span after the steps that are to be skipped.
  uint64_t first_wanted_ = 0;
};

}  // namespace mezzo::profiler

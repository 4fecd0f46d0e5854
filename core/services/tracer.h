#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

namespace mezzo {

/// The clock of profiles, on the host and on devices.
inline int64_t now_ns() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// The most that a device can do in a second.
struct DeviceLimits {
  std::string name;
  double bytes = 0;
  /// Floating-point operations: without tensor cores, and on them where there are any.
  double float32 = 0, float64 = 0, tf32 = 0, half = 0;
};

/// Sees what GPUs really run. It lives in a library of its own, which only profiling loads.
class Tracer {
 public:
  /// A kernel, a copy or a fill.
  struct Launch {
    std::string name;
    int device = 0, stream = 0;
    int64_t start_ns = 0, end_ns = 0;
    bool uses_tensor_cores = false;
    /// The innermost that was pushed on the thread that launched it, or 0.
    uint64_t tag = 0;
    /// Its number in its graph, as it was recorded, or -1 outside one; plus `kNodesOfGraph` for
    /// each graph that was launched earlier under the same tag.
    int64_t node = 0;
  };

  static constexpr int64_t kNodesOfGraph = int64_t{1} << 32;
  static constexpr const char* kLibrary = "libmezzo_tracing.so";

  virtual ~Tracer() = default;

  virtual void start() = 0;
  virtual void push_tag(uint64_t tag) = 0;
  virtual void pop_tag() = 0;
  /// Returns the launches that have finished since `start`.
  virtual std::vector<Launch> stop() = 0;
  virtual DeviceLimits limits(int device) = 0;

  /// NVTX ranges, for Nsight Systems.
  virtual void push_range(const std::string& name) = 0;
  virtual void pop_range() = 0;
};

}  // namespace mezzo

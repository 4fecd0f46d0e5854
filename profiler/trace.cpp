#include "mezzo/profiler/trace.h"

#include <iomanip>
#include <map>

namespace mezzo::profiler {
namespace {

void share_out_device_time(std::vector<Event>& events) {
  struct Edge {
    double time;
    /// Of the number of kernels that are running.
    int change;
    Event* event;
  };
  std::map<int, std::vector<Edge>> edges_by_device;
  for (Event& event : events) {
    if (event.activity != Activity::kPrimitive) continue;
    for (const Kernel& kernel : event.kernels) {
      edges_by_device[kernel.device].push_back({kernel.start, 1, &event});
      edges_by_device[kernel.device].push_back({kernel.start + kernel.duration, -1, &event});
    }
  }
  for (auto& [device, edges] : edges_by_device) {
    std::ranges::sort(edges, {}, &Edge::time);
    // What a kernel would have been given by now, had it always been running.
    double given = 0, now = 0;
    int running = 0;
    for (const Edge& edge : edges) {
      if (running > 0) given += (edge.time - now) / running;
      edge.event->device_share -= edge.change * given;
      running += edge.change;
      now = edge.time;
    }
  }
}

}  // namespace

const DeviceLimits* Trace::limits_of(Device device) const {
  for (const auto& [known, found] : limits) {
    if (known == device) return &found;
  }
  return nullptr;
}

void Trace::add_up() {
  share_out_device_time(events);
  for (size_t i = events.size(); i-- > 0;) {
    Event& event = events[i];
    if (event.activity == Activity::kPrimitive) {
      for (const Kernel& kernel : event.kernels) event.device_time += kernel.duration;
      event.busy_time =
          event.work.device.is_cpu() ? event.duration - event.setup_time : event.device_time;
    } else if (event.activity == Activity::kPreparing || event.activity == Activity::kRecording) {
      event.setup_time = event.duration;
    }
    if (!event.parent) continue;
    Event& parent = events[*event.parent];
    parent.device_time += event.device_time;
    parent.device_share += event.device_share;
    parent.busy_time += event.busy_time;
    parent.setup_time += event.setup_time;
    parent.inner_overhead += event.overhead + event.inner_overhead;
  }
}

Floors::Floors(const Work& work, const DeviceLimits& limits) {
  double rate = work.allows_tf32 ? limits.tf32 : limits.float32;
  if (is_half(work.dtype)) rate = limits.half;
  if (is_float8(work.dtype)) rate = 2 * limits.half;
  if (work.dtype == kFloat64) rate = limits.float64;
  arithmetic = 1e6 * static_cast<double>(work.flops) / rate;
  memory = 1e6 * static_cast<double>(work.bytes) / limits.bytes;
}

const char* name_of(Activity activity) {
  constexpr std::array kNames = {"range",    "module",    "op",       "op",      "op",
                                 "op",       "primitive", "loading",  "waiting", "preparing",
                                 "captured", "recording", "replaying"};
  return kNames[static_cast<size_t>(activity)];
}

const char* name_of(Phase phase) {
  return std::array{"forward", "backward", "update"}[static_cast<size_t>(phase)];
}

std::string format_time(double microseconds) {
  if (microseconds < 1e3) return concat(std::fixed, std::setprecision(1), microseconds, " us");
  const bool in_seconds = microseconds >= 1e6;
  return concat(std::fixed, std::setprecision(2), microseconds / (in_seconds ? 1e6 : 1e3),
                in_seconds ? " s" : " ms");
}

}  // namespace mezzo::profiler

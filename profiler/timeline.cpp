#include "mezzo/profiler/timeline.h"

#include <map>

namespace mezzo::profiler {
namespace {

/// No op's bookkeeping takes this long.
constexpr double kLongGap = 2000;
/// Launching a graph, or noticing that a device has finished.
constexpr double kDriverCall = 10;

int busiest_thread(const Trace& trace) {
  std::map<int, int64_t> primitives = {{0, 0}};
  for (const Event& event : trace.events) {
    if (event.activity == Activity::kPrimitive) ++primitives[event.thread];
  }
  return std::ranges::max_element(primitives, {}, [](auto entry) { return entry.second; })->first;
}

bool is_model_code(Activity activity) {
  return activity == Activity::kModule || activity == Activity::kCapturedStep || is_op(activity);
}

bool was_in_model_at(double time, const Event& event, const Trace& trace) {
  const Event* outer = trace.around(event, is_model_code);
  while (outer != nullptr && outer->start > time)
    outer = outer->parent ? trace.around(trace.events[*outer->parent], is_model_code) : nullptr;
  return outer != nullptr;
}

/// When other threads run the model or its optimizer, as they do under DataParallel. Plain ops do
/// not count, since a thread that prepares batches runs those too.
class OtherThreads {
 public:
  OtherThreads(const Trace& trace, int own_thread) {
    for (const Event& event : trace.events) {
      const bool is_training = (is_model_code(event.activity) && event.activity != Activity::kOp) ||
                               event.name.starts_with("DataParallel.");
      if (event.thread == own_thread || !is_training) continue;
      if (spans_.empty() || event.start > spans_.back().second)
        spans_.emplace_back(event.start, event.start);
      spans_.back().second = std::max(spans_.back().second, event.end());
    }
  }

  double busy_between(double start, double end) const {
    double time = 0;
    auto span = std::ranges::upper_bound(spans_, start, {}, &Interval::second);
    for (; span != spans_.end() && span->first < end; ++span)
      time += std::min(span->second, end) - std::max(span->first, start);
    return time;
  }

 private:
  using Interval = std::pair<double, double>;
  std::vector<Interval> spans_;
};

template <class Predicate>
std::vector<double> ends_of_outermost(const Trace& trace, const Predicate& matches) {
  const int thread = busiest_thread(trace);
  std::vector<double> ends;
  for (const Event& event : trace.events) {
    if (event.thread == thread && matches(event.activity) &&
        (ends.empty() || event.start >= ends.back()))
      ends.push_back(event.end());
  }
  return ends;
}

}  // namespace

Timeline::Timeline(const Trace& trace, double start) {
  const int thread = busiest_thread(trace);
  const OtherThreads others(trace, thread);
  double cursor = start;
  for (const Event& event : trace.events) {
    const bool is_container = event.activity == Activity::kRange || is_model_code(event.activity);
    // What a captured step does before its work runs is tracing, however long it takes.
    const bool is_step = event.activity == Activity::kCapturedStep;
    if (event.thread != thread || event.start < cursor || (is_container && !is_step)) continue;
    const double resumes = std::max(cursor, event.start - event.overhead);
    const double on_others = others.busy_between(cursor, resumes),
                 gap = resumes - cursor - on_others;
    const bool is_elsewhere =
        gap >= kLongGap && event.phase == Phase::kForward && !was_in_model_at(cursor, event, trace);
    stretches_.push_back({is_elsewhere ? Use::kLoading : Use::kOverhead, gap, 0, &event});
    if (on_others > 0) stretches_.push_back({Use::kComputing, on_others, 0, &event});
    if (!is_step) add(event);
    cursor = is_step ? event.start : event.end();
  }
  duration_ = run(std::nullopt);
}

void Timeline::add(const Event& event) {
  const double on_cpu = event.busy_time - event.device_time;
  const double rest = event.duration - event.setup_time;
  if (event.setup_time > 0) stretches_.push_back({Use::kSetup, event.setup_time, 0, &event});
  Stretch stretch{Use::kOverhead, rest, event.device_share, &event};
  if (event.activity == Activity::kLoading) {
    stretch.use = Use::kLoading;
  } else if (event.activity == Activity::kWaiting ||
             event.work.kind == Work::Kind::kBlockingTransfer) {
    stretch.use = Use::kWaiting;
    stretch.host = std::min(rest, kDriverCall);
  } else if (event.activity == Activity::kReplaying) {
    stretch.use = Use::kComputing;
    stretch.host = on_cpu + kDriverCall;
  } else if (event.activity == Activity::kPrimitive && event.work.device.is_cpu()) {
    stretch.use = Use::kComputing;
  }
  stretches_.push_back(stretch);
}

double Timeline::run(std::optional<Use> removed) const {
  double host = 0, device = 0;
  for (const Stretch& stretch : stretches_) {
    const bool stays = stretch.use != removed;
    if (stretch.device > 0) device = std::max(device, host) + stretch.device;
    if (stays && stretch.use == Use::kWaiting) host = std::max(host, device);
    if (stays) host += stretch.host;
  }
  return std::max(host, device);
}

std::vector<double> ends_of_steps(const Trace& trace) {
  std::vector<double> ends = ends_of_outermost(trace, ends_step);
  if (ends.empty()) ends = ends_of_outermost(trace, is_module);
  if (ends.empty())
    ends = ends_of_outermost(trace, [](Activity a) { return a == Activity::kRange; });
  return ends;
}

}  // namespace mezzo::profiler

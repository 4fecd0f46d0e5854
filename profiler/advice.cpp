#include "mezzo/profiler/advice.h"

#include <cmath>

#include "mezzo/profiler/findings.h"

namespace mezzo::profiler {
namespace {

constexpr double kLeastShare = 0.05;
/// Capture needs up to three calls, and so nothing that warms up needs more steps.
constexpr size_t kMostWarmUpSteps = 3;

/// The compiling, tuning and recording in a trace.
struct Setup {
  Places places;
  /// The steps in which there is any, counted from 0.
  std::set<size_t> steps;
  bool records = false;

  Setup(const Trace& trace, const std::vector<double>& ends) : places(trace) {
    std::map<int, double> busy_until;
    for (const Event& event : trace.events) {
      const bool is_recording = event.activity == Activity::kRecording;
      if (!is_recording && event.activity != Activity::kPreparing) continue;
      if (event.start < busy_until[event.thread]) continue;
      busy_until[event.thread] = event.end();
      places.add(event, event.duration, event.name);
      steps.insert(std::ranges::upper_bound(ends, event.start) - ends.begin());
      records |= is_recording;
    }
  }

  bool is_repeated() const { return steps.size() > kMostWarmUpSteps; }

  Advice advice(size_t all_steps) const {
    if (!is_repeated()) {
      return {"warm-up",
              places.time(),
              0,
              "The profile ends before compiling, tuning and recording do, so it does not show the "
              "steady state.",
              "Run four steps before profiling.",
              places.costliest()};
    }
    return {"repeated-setup",
            places.time(),
            0,
            concat(records ? "Recording" : "Compiling or tuning", " recurs, in ", steps.size(),
                   " of ", std::max(all_steps, steps.size()), " steps."),
            concat("Each new shape starts it again: pad batches to a few sizes.",
                   records ? " Pass numbers that change as tensors. The captured step's explain() "
                             "says why each call was recorded."
                           : ""),
            places.costliest()};
  }
};

}  // namespace

void Places::add(const Event& event, double time, const std::string& detail) {
  const Event* op = trace_.around(event, [](Activity activity) {
    return activity != Activity::kPrimitive && activity != Activity::kPreparing;
  });
  const std::string& name = op != nullptr ? op->name : event.name;
  Place& place = places_[name + '\0' + detail];
  place.op = name;
  place.detail = detail == name ? "" : detail;
  if (!event.module.empty()) {
    place.modules.insert(event.module);
  } else if (trace_.around(event, is_module) != nullptr) {
    place.modules.insert("the model");
  }
  ++place.count;
  place.time += time;
  ++count_;
  time_ += time;
}

std::vector<std::string> Places::costliest() const {
  constexpr size_t kMostListed = 3;
  std::multimap<double, const Place*, std::greater<>> ranked;
  for (const auto& [key, place] : places_) ranked.emplace(place.time, &place);
  std::vector<std::string> lines;
  for (const auto& [time, place] : ranked) {
    if (lines.size() == kMostListed) break;
    std::string line = place->op;
    if (!place->modules.empty()) line += " in " + *place->modules.begin();
    if (place->modules.size() > 1) line += concat(" and ", place->modules.size() - 1, " more");
    line += concat(" (", place->count, place->count == 1 ? " time, " : " times, ",
                   format_time(time), ')');
    if (!place->detail.empty()) line += ": " + place->detail;
    std::ranges::replace_if(line, [](unsigned char c) { return std::iscntrl(c) != 0; }, ' ');
    lines.push_back(std::move(line));
  }
  return lines;
}

std::string Advice::text() const {
  std::string text = cause;
  if (!is_forecast)
    text +=
        concat(", about ", std::lround(100 * share), "% of the time (", format_time(saving), ')');
  text += ": " + finding;
  for (const std::string& place : places) text += "\n  - " + place;
  return text + "\n  " + remedy;
}

std::vector<Advice> advise(const Trace& trace) {
  const std::vector<double> ends = ends_of_steps(trace);
  const Setup setup(trace, ends);
  const size_t first_steady = setup.steps.empty() ? 0 : *setup.steps.rbegin() + 1;
  const bool skips_warm_up = first_steady > 0 && !setup.is_repeated() && first_steady < ends.size();
  const double start = skips_warm_up ? ends[first_steady - 1] : 0;

  const Timeline timeline(trace, start);
  std::vector<Advice> all = host_findings(trace, timeline);
  std::ranges::move(device_findings(trace, start), std::back_inserter(all));
  if (!skips_warm_up) all.push_back(setup.advice(ends.size()));

  std::vector<Advice> worthwhile;
  for (Advice& advice : all) {
    advice.share = std::min(1.0, advice.saving / std::max(timeline.duration(), 1.0));
    if (advice.share >= kLeastShare || advice.is_forecast) worthwhile.push_back(std::move(advice));
  }
  std::ranges::stable_sort(worthwhile, std::greater(), &Advice::saving);
  return worthwhile;
}

}  // namespace mezzo::profiler

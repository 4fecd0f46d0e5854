#include <utility>

#include "mezzo/profiler/findings.h"

namespace mezzo::profiler {
namespace {

using Use = Timeline::Use;

Advice host_bound(const Trace& trace, const Timeline& timeline) {
  // The host is slower under the profiler, so a small saving may be the profiler's own doing.
  constexpr double kLeastShare = 0.25;
  double host = 0, busy = 0;
  int64_t primitives = 0, replayed = 0;
  for (const Timeline::Stretch& stretch : timeline.stretches()) {
    if (stretch.use == Use::kOverhead) host += stretch.host;
  }
  const double start = timeline.stretches().empty() ? 0 : timeline.stretches()[0].event->start;
  for (const Event& event : trace.events) {
    if (event.activity != Activity::kPrimitive || event.start < start) continue;
    ++primitives;
    busy += event.busy_time;
    if (trace.around(event, [](Activity outer) { return outer == Activity::kReplaying; }) !=
        nullptr)
      ++replayed;
  }
  const double saving = timeline.saving_without(Use::kOverhead);
  if (busy == 0 || saving < kLeastShare * timeline.duration()) return {};
  if (2 * replayed > primitives) {
    return {"host-bound", saving, 0,
            "The step is captured, but its Python takes longer than its work does.",
            "Use a larger batch, or capture the whole step in a function whose code can be "
            "skipped; its explain() says what prevents that."};
  }
  const auto each = [&](double time) {
    return format_time(time / static_cast<double>(primitives));
  };
  return {"host-bound", saving, 0,
          concat("The host cannot keep the device busy: ", primitives, " primitives take ",
                 each(busy), " each to run, and ", each(host), " each to issue."),
          "Wrap the whole step in mezzo.capture, or use a larger batch."};
}

Advice synchronisation(const Trace& trace, const Timeline& timeline) {
  constexpr const char* kRemedy =
      "item(), cpu(), print, `if tensor` and boolean masks all wait. Keep running sums on the "
      "device and read them rarely; upload batches from pinned memory (pin_memory=True).";
  Places places(trace);
  bool interrupts_module = false;
  for (const Timeline::Stretch& stretch : timeline.stretches()) {
    if (stretch.use != Use::kWaiting) continue;
    const Event& event = *stretch.event;
    places.add(event, event.duration,
               event.activity == Activity::kPrimitive ? describe_tensors(event.work) : "");
    interrupts_module |= trace.around(event, is_module) != nullptr;
  }
  if (std::ranges::any_of(trace.events, [](const Event& e) { return e.work.device.is_cuda(); })) {
    return {"synchronisation",
            timeline.saving_without(Use::kWaiting),
            0,
            concat("The host waits for the GPU ", places.count(),
                   " times, and the GPU then idles until it is given more work."),
            kRemedy,
            places.costliest()};
  }
  // Models are often tried on a CPU first. To read the loss after each step is no news there.
  if (!interrupts_module) return {};
  return {"synchronisation",
          0,
          0,
          "A module reads values on the host. That is free on a CPU, but it would stall a GPU, and "
          "it prevents capture.",
          kRemedy,
          places.costliest(),
          /*is_forecast=*/true};
}

Advice waiting_for_data(const Timeline& timeline) {
  double in_loader = 0, elsewhere = 0;
  const Event* previous = nullptr;
  for (const Timeline::Stretch& stretch : timeline.stretches()) {
    // An event's stretch follows that of the gap before it.
    const bool is_gap = std::exchange(previous, stretch.event) != stretch.event;
    if (stretch.use == Use::kLoading) (is_gap ? elsewhere : in_loader) += stretch.host;
  }
  const double saving = timeline.saving_without(Use::kLoading);
  if (in_loader >= elsewhere) {
    return {"data", saving, 0,
            concat("The step waits for its data: ", format_time(in_loader), " in a DataLoader."),
            "Give the loader more workers (num_workers, persistent_workers=True), or decode and "
            "resize the data once, beforehand."};
  }
  return {"data", saving, 0,
          concat("The step waits while the host spends ", format_time(elsewhere),
                 " outside Mezzo, as when it reads or prepares data."),
          "Prepare batches in a DataLoader with workers, and log or save less often. "
          "record_function shows which part of the loop it is."};
}

}  // namespace

std::vector<Advice> host_findings(const Trace& trace, const Timeline& timeline) {
  return {host_bound(trace, timeline), synchronisation(trace, timeline),
          waiting_for_data(timeline)};
}

}  // namespace mezzo::profiler

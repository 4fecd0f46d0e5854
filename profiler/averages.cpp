#include "mezzo/profiler/averages.h"

#include <map>

namespace mezzo::profiler {
namespace {

/// A primitive counts towards its op, and a module is a column.
bool has_row(Activity activity) {
  return activity != Activity::kPrimitive && activity != Activity::kModule;
}

struct Row {
  Average average;
  const Event* longest = nullptr;
  std::map<std::string, double> time_by_kernel;

  void add_call(const Event& event) {
    ++average.count;
    average.cpu_time_total += event.host_time();
    average.self_cpu_time_total += event.host_time();
    average.device_time_total += event.device_time;
  }

  void add_primitive(const Event& event, const DeviceLimits* limits) {
    const Work& work = event.work;
    average.self_device_time_total += event.device_time;
    average.busy_time += event.busy_time;
    average.flops += work.flops;
    average.bytes += work.bytes;
    average.new_bytes += work.new_bytes;
    if (limits != nullptr) {
      const Floors floors(work, *limits);
      // Work can beat a floor: from a cache, or where packed sequences count as the longest.
      average.arithmetic_floor += std::min(floors.arithmetic, event.busy_time);
      average.memory_floor += std::min(floors.memory, event.busy_time);
    }
    if (longest == nullptr || event.busy_time > longest->busy_time) longest = &event;
    for (const Kernel& kernel : event.kernels) time_by_kernel[kernel.name] += kernel.duration;
    if (work.kind == Work::Kind::kProduct && !event.kernels.empty()) {
      average.uses_tensor_cores = average.uses_tensor_cores.value_or(true) &&
                                  std::ranges::any_of(event.kernels, &Kernel::uses_tensor_cores);
    }
  }

  Average finished() && {
    if (longest != nullptr) average.tensors = describe_tensors(longest->work);
    average.kernels.assign(time_by_kernel.begin(), time_by_kernel.end());
    std::ranges::sort(average.kernels, std::greater(), &std::pair<std::string, double>::second);
    return std::move(average);
  }
};

Average label_of(const Event& event, const Grouping& grouping) {
  Average label{event.name, event.phase};
  if (grouping.by_module) label.module = event.module;
  if (grouping.by_input_shape) label.input_shapes = event.input_shapes;
  return label;
}

std::string identity_of(const Average& label) {
  std::string identity = label.key + '\0' + label.module + '\0' + name_of(label.phase);
  for (const Shape& shape : label.input_shapes) identity += concat(shape);
  return identity;
}

}  // namespace

Averages averages_of(const Trace& trace, const Grouping& grouping) {
  std::vector<Row> rows;
  std::map<std::string, size_t> row_by_identity;
  // For each event, the row of the nearest one that has any: itself, or one around it.
  std::vector<std::optional<size_t>> row_of;
  for (const Event& event : trace.events) {
    const std::optional<size_t> outer = event.parent ? row_of[*event.parent] : std::nullopt;
    if (!has_row(event.activity)) {
      row_of.push_back(outer);
      if (event.activity == Activity::kPrimitive)
        rows[*outer].add_primitive(event, trace.limits_of(event.work.device));
      continue;
    }
    Average label = label_of(event, grouping);
    const auto [entry, is_new] = row_by_identity.try_emplace(identity_of(label), rows.size());
    if (is_new) rows.push_back({std::move(label)});
    row_of.emplace_back(entry->second);
    rows[entry->second].add_call(event);
    if (outer) rows[*outer].average.self_cpu_time_total -= event.host_time();
  }
  Averages averages;
  for (Row& row : rows) averages.push_back(std::move(row).finished());
  return averages;
}

}  // namespace mezzo::profiler

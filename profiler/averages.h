#pragma once

#include "mezzo/profiler/trace.h"

namespace mezzo::profiler {

/// The calls of one op, or one range, added up. Times are in microseconds. A self time leaves out
/// the ops and ranges inside, and so does everything below the times.
struct Average {
  /// A gradient's ends in "_backward".
  std::string key;
  Phase phase = Phase::kForward;
  /// Empty unless the calls were grouped by them.
  std::string module;
  std::vector<Shape> input_shapes;
  int64_t count = 0;
  double cpu_time_total = 0, self_cpu_time_total = 0;
  double device_time_total = 0, self_device_time_total = 0;

  /// In primitives: the kernels' time on a GPU, and the host's on a CPU.
  double busy_time = 0;
  int64_t flops = 0, bytes = 0, new_bytes = 0;
  /// The least busy time that the device's arithmetic allows, and that its memory allows.
  double arithmetic_floor = 0, memory_floor = 0;
  /// The dtypes, shapes and layouts of the primitive that took longest.
  std::string tensors;
  /// Each with its time, the costliest first.
  std::vector<std::pair<std::string, double>> kernels;
  /// Whether they ran in all its GEMMs. Unset if it has none on a GPU.
  std::optional<bool> uses_tensor_cores;
};

/// One of a row's totals, for each call.
template <auto kMember>
double mean(const Average& row) {
  return row.*kMember / static_cast<double>(row.count);
}

struct Grouping {
  bool by_input_shape = false, by_module = false;
};

struct TableOptions {
  /// The name of one of Average's numbers.
  std::string sort_by = "busy_time";
  /// Negative for all.
  int64_t row_limit = 100;
  size_t most_name_width = 55;
  bool shows_memory = false;
};

struct Averages : std::vector<Average> {
  std::string table(const TableOptions& options = {}) const;
};

/// In order of their first call.
Averages averages_of(const Trace& trace, const Grouping& grouping = {});

}  // namespace mezzo::profiler

#pragma once

#include <filesystem>

#include "mezzo/profiler/advice.h"
#include "mezzo/profiler/averages.h"
#include "mezzo/profiler/record_function.h"

namespace mezzo::profiler {

struct Options {
  /// Times the kernels of GPUs, through CUPTI.
  bool time_kernels = true;
  /// Keeps the shapes of each op's inputs, by which averages can then be grouped.
  bool record_shapes = false;
  /// A step ends with an optimizer's step, or with a call of a captured function. The first few are
  /// dropped if any follow them, and after `most_steps` more, unless that is 0, the profile ends.
  int64_t skipped_steps = 0, most_steps = 0;
};

/// Notes what all threads do, from its construction until `stop`. There is one at a time.
class Profile {
 public:
  explicit Profile(const Options& options = {});
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;
  ~Profile();

  /// Waits for the devices. The other members call it, so it is needed only to stop earlier.
  const Trace& stop();

  Averages key_averages(const Grouping& grouping = {}) { return averages_of(stop(), grouping); }
  std::vector<Advice> advice() { return advise(stop()); }
  /// For ui.perfetto.dev and chrome://tracing.
  void export_chrome_trace(const std::filesystem::path& path);

 private:
  std::optional<Trace> trace_;
};

/// While one lives, modules, ops, primitives and RecordFunctions are NVTX ranges.
class EmitNvtx {
 public:
  EmitNvtx();
  EmitNvtx(const EmitNvtx&) = delete;
  EmitNvtx& operator=(const EmitNvtx&) = delete;
  ~EmitNvtx();
};

}  // namespace mezzo::profiler

#pragma once

#include "mezzo/core/origin.h"

namespace mezzo::profiler {

/// Names what this thread does while it lives, in profiles and in NVTX ranges. A captured step
/// remembers the name.
class RecordFunction : ActivityScope {
 public:
  [[nodiscard]] explicit RecordFunction(std::string_view name)
      : ActivityScope(Activity::kRange, name) {}
};

}  // namespace mezzo::profiler

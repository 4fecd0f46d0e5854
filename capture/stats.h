#pragma once

#include <cstdint>

namespace mezzo {

struct CaptureStats {
  /// Calls that queued work which was new or had to be compiled, calls that were not traced, and
  /// calls whose work was all replayed.
  int64_t recorded = 0, eager = 0, replayed = 0;
  /// The replayed calls that did not run the step's code.
  int64_t skipped = 0;
  /// Recordings that were made ready for replay.
  int64_t compiled = 0;
};

}  // namespace mezzo

#pragma once

#include <ostream>

#include "mezzo/profiler/trace.h"

namespace mezzo::profiler {

/// In the Trace Event Format: a track for each thread and each stream, and an arrow from each
/// primitive to its first kernel.
void write_chrome_trace(const Trace& trace, std::ostream& out);

}  // namespace mezzo::profiler

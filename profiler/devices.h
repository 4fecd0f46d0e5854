#pragma once

#include "mezzo/core/device.h"
#include "mezzo/core/services/tracer.h"

namespace mezzo::profiler {

/// Loads the tracing library the first time. Raises, with the reason, if that fails.
Tracer& gpu_tracer();

/// A GPU's are nominal. A CPU's are what a large GEMM and a large copy reach, timed once.
DeviceLimits limits_of(Device device);

}  // namespace mezzo::profiler

#pragma once

#include <string_view>

#include "mezzo/core/services/tracer.h"

namespace mezzo::cuda {

/// From the device's clocks, bus and multiprocessors. Real kernels reach about two thirds of the
/// arithmetic, and nine tenths of the bandwidth.
DeviceLimits nominal_limits(int index);

/// Judged by name, as hardware counters need privileges and a second run of each kernel.
bool uses_tensor_cores(std::string_view kernel);

}  // namespace mezzo::cuda

#pragma once

#include <string>

#include "mezzo/capture/stats.h"

namespace mezzo {

/// From now on, this thread's work is captured with no function around it: it is queued, and runs
/// in parts that end with a backward pass or an optimizer's step, or when the host needs a value.
/// `auto_capture(false)` runs what is queued, and ends that. The thread's end does so too.
void auto_capture(bool enabled = true);

/// A call counts from one backward pass, or one batch of an evaluation, to the next.
CaptureStats auto_capture_stats();
std::string explain_auto_capture();

}  // namespace mezzo

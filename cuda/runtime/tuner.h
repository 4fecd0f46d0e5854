#pragma once

#include <functional>
#include <string>

#include "mezzo/cuda/runtime/gpu.h"

namespace mezzo::cuda {

/// Which of `count` candidates solves `problem` fastest: remembered on disk, or else timed now.
/// `problem` names the library's version too. `run(i)` queues candidate i on scratch outputs, and
/// throws Unsupported if it is unusable. If one runs out of memory or its library fails, the others
/// compete but nothing is remembered; any other error, such as NVRTC's, is passed on. Once a
/// process has spent its budget on tuning, or while a graph is recorded, an unknown problem gets
/// candidate 0, so order them by expected speed. With deterministic algorithms every problem does,
/// as candidates round differently.
size_t fastest_candidate(Gpu& gpu, const std::string& problem, size_t count,
                         const std::function<void(size_t)>& run);

/// Whether the caller runs as a candidate of another problem. There `fastest_candidate` gives up,
/// with Unsupported, once its times are too far behind that problem's best.
bool is_in_trial(Gpu& gpu);

/// Whether `problem` is one of the first `few` to come of its class of like sizes. Where sizes
/// change from batch to batch, the rest may never come again, and timing one costs a thousand runs.
bool is_among_first(Gpu& gpu, const std::string& size_class, size_t few,
                    const std::string& problem);

}  // namespace mezzo::cuda

#pragma once

#include <functional>
#include <string>

#include "mezzo/cuda/gpu.h"

namespace mezzo::cuda {

/// Which of `count` candidates solves `problem` fastest: remembered on disk, or else timed now.
/// `problem` names the library's version too. `run(i)` queues candidate i on scratch outputs, and
/// throws an Error if it is unusable. Once a process has spent its budget on tuning, or while a
/// graph is recorded, an unknown problem gets candidate 0, so order them by expected speed.
size_t fastest_candidate(Gpu& gpu, const std::string& problem, size_t count,
                         const std::function<void(size_t)>& run);

}  // namespace mezzo::cuda

#pragma once

#include <set>

#include "mezzo/capture/record/buffer.h"
#include "mezzo/core/schedule.h"

namespace mezzo::capturing {

class Arena;
class StepGraph;

/// What can be disabled: the passes, and "branches".
std::vector<std::string> optimization_names();

struct Compilation {
  std::unique_ptr<Executable> executable;
  std::string explanation;
};

/// Optimises the primitives of one device, and gives them memory.
Compilation compile(StepGraph graph, const std::shared_ptr<Arena>& arena,
                    const std::set<std::string>& disabled);

}  // namespace mezzo::capturing

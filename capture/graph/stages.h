#pragma once

#include "mezzo/capture/graph/compilation.h"

namespace mezzo::capturing {

struct Stage {
  /// Empty for the copies and collectives that pass between devices.
  std::optional<Device> device;
  Compilation compiled;
};

/// Compiles a recording of one device whole, into `arena`. One of several is cut wherever data
/// passes between them, and each device's work from one cut to the next is compiled by itself.
std::vector<Stage> compile_in_stages(Recording& recording, const std::shared_ptr<Arena>& arena,
                                     const std::set<std::string>& disabled);

}  // namespace mezzo::capturing

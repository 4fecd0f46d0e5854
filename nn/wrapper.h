#pragma once

#include "mezzo/nn/module.h"

namespace mezzo::nn {

/// A module that only changes how its child runs. The child's name is left out of state
/// dictionaries, so a checkpoint is the same with and without the wrapper.
class Wrapper : public Module {
 public:
  static constexpr const char* kChildName = "module";
};

}  // namespace mezzo::nn

#pragma once

#include "mezzo/core/modes.h"

namespace mezzo {

inline bool is_grad_enabled() { return modes().grad_enabled; }

/// Turns the tape on or off on this thread, for a scope.
class GradModeGuard {
 public:
  [[nodiscard]] explicit GradModeGuard(bool enabled) { modes().grad_enabled = enabled; }

 private:
  ModesGuard restore_;
};

struct NoGradGuard : GradModeGuard {
  [[nodiscard]] NoGradGuard() : GradModeGuard(false) {}
};

// libtorch's names.
using AutoGradMode = GradModeGuard;
using InferenceMode = NoGradGuard;

}  // namespace mezzo

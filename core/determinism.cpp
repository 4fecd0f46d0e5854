#include "mezzo/core/determinism.h"

#include <atomic>

#include "mezzo/core/recorder.h"

namespace mezzo {
namespace {

std::atomic<bool> deterministic = false;

}  // namespace

void use_deterministic_algorithms(bool enabled) {
  run_queued_work();  // Its kernels are chosen when it runs.
  deterministic = enabled;
}

bool are_deterministic_algorithms_enabled() { return deterministic; }

}  // namespace mezzo

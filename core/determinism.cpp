#include "mezzo/core/determinism.h"

#include <atomic>

namespace mezzo {
namespace {

std::atomic<bool> deterministic = false;

}  // namespace

void use_deterministic_algorithms(bool enabled) { deterministic = enabled; }
bool are_deterministic_algorithms_enabled() { return deterministic; }

}  // namespace mezzo

#pragma once

namespace mezzo {

/// While this is on, the same seed gives the same bits: no sum's order depends on timing, and no
/// kernel is chosen by it. It holds for the whole process.
void use_deterministic_algorithms(bool enabled);
bool are_deterministic_algorithms_enabled();

}  // namespace mezzo

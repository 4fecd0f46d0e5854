#pragma once

#include "mezzo/core/communicator.h"

namespace mezzo::cpu {

inline void run(const prim::Collective& collective) { collective.communicator->run(collective); }

}  // namespace mezzo::cpu

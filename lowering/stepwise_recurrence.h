#pragma once

#include "mezzo/core/primitives/recurrent.h"

/// Recurrent layers out of GEMMs and maps, one time step after another, on any backend. This
/// is the CPU's form of these primitives.
namespace mezzo::stepwise {

int64_t reserve_bytes(const prim::RecurrentStack& stack);
void run(const prim::Recurrence& forward);
void run(const prim::RecurrenceBackward& backward);
void run(const prim::CellLoop& forward);
void run(const prim::CellLoopBackward& backward);

}  // namespace mezzo::stepwise

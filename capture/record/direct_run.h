#pragma once

#include "mezzo/capture/record/recording.h"

namespace mezzo::capturing {

/// Runs a finished recording as it is, a primitive at a time, in no more memory than eager work
/// takes. If one raises, all that does not depend on it still runs, and the error is raised last.
void run_directly(const Recording& recording);

/// Leaves the memory of work that has failed in a defined state: what it was to make is zero, and
/// what it was to update has a new version, so that no 16-bit copy counts as fresh.
void give_up_on(Storage& storage, bool was_to_make);

}  // namespace mezzo::capturing

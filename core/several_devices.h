#pragma once

#include "mezzo/core/recorder.h"

namespace mezzo {

/// Its presence lets a recording span devices. Elsewhere a second device is most often a batch that
/// is moved inside the step, which deserves a warning.
struct SeveralDevices : HostState {};

inline void allow_recording_several_devices() {
  if (Recorder* recorder = Recorder::current()) recorder->watch<SeveralDevices>(recorder);
}

}  // namespace mezzo

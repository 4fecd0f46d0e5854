#pragma once

#include "mezzo/core/primitives.h"

namespace mezzo::capturing {

/// A storage that recorded primitives use.
struct Buffer {
  /// What the recorded primitives refer to. It owns no memory, so a recording keeps nothing alive.
  std::shared_ptr<Storage> stand_in;
  /// The stand-in again, if the contents come from before the step or outlive it; whoever runs the
  /// step then binds it. Otherwise the buffer is a temporary.
  std::shared_ptr<Storage> kept;
  bool made_by_step = false;
};

}  // namespace mezzo::capturing

#include "mezzo/core/modes.h"

namespace mezzo {

Modes& modes() {
  thread_local Modes current;
  return current;
}

Tf32& allow_tf32() {
  static Tf32 flags;
  return flags;
}

std::atomic<bool>& deterministic_convolutions() {
  static std::atomic<bool> flag = false;
  return flag;
}

}  // namespace mezzo

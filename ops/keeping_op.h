#pragma once

#include "mezzo/ops/op.h"

namespace mezzo {

/// An op that moves, picks or writes values. Its result has the dtype of the tensor that holds
/// them, so it has no casting rule, and a policy that names it is refused.
struct KeepingOp : Op {
  explicit KeepingOp(const char* name) : Op(name, std::nullopt) {}
};

}  // namespace mezzo

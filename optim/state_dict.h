#pragma once

#include "mezzo/io/value.h"
#include "mezzo/optim/optimizer.h"

/// An optimizer's state and options in PyTorch's layout, which Python reads and writes too.
namespace mezzo::optim {

/// Shares its tensors with the optimizer.
io::Value state_dict(Optimizer& optimizer);
/// The same, for a sharded optimizer: with only the state that this process keeps.
io::Value partial_state_dict(Optimizer& optimizer);
/// Copies. If it raises, nothing has changed.
void load_state_dict(Optimizer& optimizer, const io::Value& saved);

}  // namespace mezzo::optim

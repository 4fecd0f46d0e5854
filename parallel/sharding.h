#pragma once

#include "mezzo/io/value.h"
#include "mezzo/optim/optimizer.h"
#include "mezzo/parallel/process_group.h"

namespace mezzo::parallel {

/// Divides an optimizer's state among the ranks, whole parameters at a time. Each rank updates its
/// own and sends them to the others. All ranks must have the same gradients.
void shard_state(optim::Optimizer& optimizer,
                 std::shared_ptr<ProcessGroup> group = default_group());

/// What `optim::state_dict` gives without sharding, on the CPU, so it loads at any world size.
/// Every rank must call it.
io::Value consolidated_state_dict(optim::Optimizer& optimizer, ProcessGroup& group);

}  // namespace mezzo::parallel

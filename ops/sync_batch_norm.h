#pragma once

#include "mezzo/core/peers.h"
#include "mezzo/ops/channel_norm.h"

namespace mezzo {

/// `batch_norm` in training, with the statistics of all the peers' batches together. Any of those
/// may be empty. The parameters' gradients are this peer's share.
Tensor sync_batch_norm(const Tensor& x, const RunningStatistics& running, const Tensor& weight,
                       const Tensor& bias, double eps, const std::shared_ptr<Peers>& peers);

}  // namespace mezzo

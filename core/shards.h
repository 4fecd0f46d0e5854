#pragma once

#include <optional>

#include "mezzo/core/peers.h"

/// Parameters of which each process holds only some rows. Whatever judges all the gradients
/// together, as clipping and the loss scale do, has to ask the other holders.
namespace mezzo {

struct Shard {
  Shape whole_shape;
  std::shared_ptr<Peers> holders;
  /// This process's position among them.
  int rank = 0, ranks = 1;
};

/// For as long as the parameter lives.
void declare_shard(const Tensor& parameter, Shard shard);
std::optional<Shard> shard_of(const Tensor& parameter);
/// Whether any parameter may be one, which spares other programs the search.
bool shards_are_used();

/// Gradients that the same processes have the other parts of.
struct HeldTogether {
  /// That of one of their parameters. Empty for those that are whole.
  std::optional<Shard> shard;
  Tensors gradients;
};

/// Leaves out the parameters that have no gradient.
std::vector<HeldTogether> gradients_by_holders(const Tensors& parameters);

}  // namespace mezzo

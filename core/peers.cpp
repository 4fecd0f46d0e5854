#include "mezzo/core/peers.h"

#include <utility>

namespace mezzo {
namespace {

thread_local std::shared_ptr<Peers> current_peers;
std::weak_ptr<Peers> world_peers;

}  // namespace

std::shared_ptr<Peers> Peers::current() { return current_peers; }

std::shared_ptr<Peers> Peers::world() { return world_peers.lock(); }

void Peers::set_world(const std::shared_ptr<Peers>& peers) { world_peers = peers; }

Peers::Scope::Scope(std::shared_ptr<Peers> peers)
    : previous_(std::exchange(current_peers, std::move(peers))) {}

Peers::Scope::~Scope() { current_peers = std::move(previous_); }

void sum_over_peers(const Tensor& x) {
  if (current_peers) current_peers->sum(x);
}

}  // namespace mezzo

#include "mezzo/core/shards.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>

namespace mezzo {
namespace {

std::atomic<bool> has_shards = false;

struct ShardRegistry {
  static ShardRegistry& get() {
    // Never destroyed: the holders' backends may be gone by then.
    static auto& registry = *new ShardRegistry;
    return registry;
  }

  std::mutex mutex;
  std::map<std::weak_ptr<TensorImpl>, Shard, std::owner_less<>> shards;
};

const Peers* holders_in(const std::optional<Shard>& shard) {
  return shard ? shard->holders.get() : nullptr;
}

}  // namespace

void declare_shard(const Tensor& parameter, Shard shard) {
  ShardRegistry& registry = ShardRegistry::get();
  const std::scoped_lock lock(registry.mutex);
  std::erase_if(registry.shards, [](const auto& entry) { return entry.first.expired(); });
  registry.shards[parameter.handle()] = std::move(shard);
  has_shards = true;
}

std::optional<Shard> shard_of(const Tensor& parameter) {
  if (!has_shards) return {};
  ShardRegistry& registry = ShardRegistry::get();
  const std::scoped_lock lock(registry.mutex);
  const auto found = registry.shards.find(parameter.handle());
  return found != registry.shards.end() ? std::optional(found->second) : std::nullopt;
}

bool shards_are_used() { return has_shards; }

std::vector<HeldTogether> gradients_by_holders(const Tensors& parameters) {
  std::vector<HeldTogether> all;
  for (const Tensor& parameter : parameters) {
    if (!parameter.grad().defined()) continue;
    std::optional<Shard> shard = shard_of(parameter);
    const auto found = std::ranges::find(
        all, holders_in(shard), [](const HeldTogether& known) { return holders_in(known.shard); });
    (found != all.end() ? *found : all.emplace_back(HeldTogether{std::move(shard)}))
        .gradients.push_back(parameter.grad());
  }
  return all;
}

}  // namespace mezzo

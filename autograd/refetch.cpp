#include "mezzo/autograd/refetch.h"

#include <utility>

namespace mezzo::autograd {
namespace {

/// Attaches a value to a storage as its deleter, so that other storages pay for no field.
template <class Value>
struct Attached {
  Value value;

  void operator()(const Storage* storage) {
    delete storage;
    value = nullptr;  // A weak pointer would keep the deleter itself alive.
  }
};

using StandIn = Attached<std::shared_ptr<Storage>>;

}  // namespace

std::shared_ptr<Storage> refetchable_storage(Device device, int64_t bytes, Fetch fetch) {
  std::shared_ptr<Storage> stand_in(new Storage(device, 0, Storage::kLater),
                                    Attached<Fetch>{std::move(fetch)});
  return {new Storage(device, bytes), StandIn{std::move(stand_in)}};
}

std::shared_ptr<Storage> stand_in_for(const std::shared_ptr<Storage>& storage) {
  const StandIn* attached = std::get_deleter<StandIn>(storage);
  return attached != nullptr ? attached->value : nullptr;
}

std::shared_ptr<Storage> fetch_for(const std::shared_ptr<Storage>& stand_in) {
  const auto* attached = std::get_deleter<Attached<Fetch>>(stand_in);
  return attached != nullptr ? attached->value() : nullptr;
}

}  // namespace mezzo::autograd

#pragma once

#include <functional>

#include "mezzo/core/storage.h"

/// Memory that the tape does not keep alive, since its contents can be fetched again.
namespace mezzo::autograd {

using Fetch = std::function<std::shared_ptr<Storage>()>;

/// Uninitialised. What is saved of it is later read from the storage that `fetch` returns, which
/// must have the same contents.
std::shared_ptr<Storage> refetchable_storage(Device device, int64_t bytes, Fetch fetch);

/// What the tape keeps in place of such a storage. Null for any other.
std::shared_ptr<Storage> stand_in_for(const std::shared_ptr<Storage>& storage);
/// Null unless it is such a stand-in.
std::shared_ptr<Storage> fetch_for(const std::shared_ptr<Storage>& stand_in);

}  // namespace mezzo::autograd

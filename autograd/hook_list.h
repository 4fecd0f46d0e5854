#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <vector>

#include "mezzo/core/recorder.h"

namespace mezzo {

/// Takes a hook away again. Dropping the handle leaves the hook in place.
class HookHandle {
 public:
  explicit HookHandle(std::function<void()> remove) : remove_(std::move(remove)) {}
  void remove() const { remove_(); }

 private:
  std::function<void()> remove_;
};

/// Callbacks, in the order in which they were added.
template <class Hook>
class HookList {
 public:
  using Entries = std::vector<std::shared_ptr<Hook>>;

  /// `lasting` is false where the owner lives for one step only, so that no recording has seen it.
  HookHandle add(Hook hook, bool lasting = true) {
    const std::weak_ptr<Hook> entry =
        entries_->emplace_back(std::make_shared<Hook>(std::move(hook)));
    if (lasting) invalidate_recordings();
    return HookHandle([list = std::weak_ptr(entries_), entry, lasting] {
      const auto entries = list.lock();
      if (entries && std::erase(*entries, entry.lock()) > 0 && lasting) invalidate_recordings();
    });
  }

  /// A copy, as a hook may add or remove hooks.
  Entries entries() const { return *entries_; }

 private:
  std::shared_ptr<Entries> entries_ = std::make_shared<Entries>();
};

}  // namespace mezzo

#include "mezzo/capture/record/shared_gradients.h"

#include "mezzo/core/copy.h"
#include "mezzo/core/gradient_watch.h"

namespace mezzo::capturing {
namespace {

/// Of the gradients in one storage.
using Watches = std::vector<GradientWatch*>;

/// Whether only `.grad`, the watches and the buffer refer to them, so that nobody sees them move.
bool are_unseen(const Watches& watches) {
  return std::ranges::all_of(watches, [&](const GradientWatch* watch) {
    return watch->after.handle().use_count() == 2 &&
           watch->after.storage().use_count() == std::ssize(watches) + 1;
  });
}

bool can_stand_for(const Tensor& known, const GradientWatch* watch) {
  const Tensor& made = watch->after;
  return known.layout() == made.layout() && known.dtype() == made.dtype() &&
         known.device() == made.device() && known.storage()->bytes() == made.storage()->bytes() &&
         !known.storage()->is_exposed();
}

}  // namespace

void SharedGradients::share(Recording& recording) {
  std::erase_if(gradients_, [](const auto& entry) {
    return std::ranges::any_of(entry.second, &std::weak_ptr<TensorImpl>::expired);
  });
  std::map<const Storage*, Buffer*> lasting;
  for (Buffer& buffer : recording.buffers()) lasting[buffer.kept.get()] = &buffer;
  std::map<const Storage*, Watches> by_storage;
  for (const std::unique_ptr<HostState>& state : recording.host_states()) {
    auto* watch = dynamic_cast<GradientWatch*>(state.get());
    if (watch != nullptr && watch->after.defined())
      by_storage[watch->after.storage().get()].push_back(watch);
  }

  for (const auto& [storage, watches] : by_storage) {
    const auto made = lasting.find(storage);
    if (made == lasting.end() || !made->second->made_by_step || !are_unseen(watches)) continue;
    std::vector<const TensorImpl*> owners;
    std::vector<std::weak_ptr<TensorImpl>> own;
    for (const GradientWatch* watch : watches) {
      owners.push_back(&watch->owner.impl());
      own.push_back(watch->after.handle());
    }
    const auto [entry, is_first] = gradients_.try_emplace(std::move(owners), std::move(own));
    if (is_first) continue;
    Tensors known;
    for (const std::weak_ptr<TensorImpl>& gradient : entry->second)
      known.emplace_back(gradient.lock());
    if (!std::ranges::equal(known, watches, can_stand_for) ||
        lasting.contains(known[0].storage().get()))
      continue;
    for (size_t i = 0; i < known.size(); ++i) {
      copy(known[i], watches[i]->after);
      watches[i]->after = watches[i]->owner.impl().grad = known[i];
    }
    made->second->kept = known[0].storage();
  }
}

}  // namespace mezzo::capturing

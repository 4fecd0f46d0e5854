#include "mezzo/capture/shared_gradients.h"

#include "mezzo/core/copy.h"
#include "mezzo/core/gradient_watch.h"

namespace mezzo::capturing {
namespace {

/// Whether only `.grad`, its watch and its buffer refer to it, so that nobody sees it move.
bool is_unseen(const Tensor& gradient) {
  return gradient.handle().use_count() == 2 && gradient.storage().use_count() == 2;
}

bool can_stand_for(const Tensor& known, const Tensor& made) {
  return known.layout() == made.layout() && known.dtype() == made.dtype() &&
         known.device() == made.device() && known.storage()->bytes() == made.storage()->bytes() &&
         !known.storage()->is_exposed();
}

}  // namespace

void SharedGradients::share(Recording& recording) {
  std::erase_if(gradients_, [](const auto& entry) { return entry.second.expired(); });
  std::map<const Storage*, Buffer*> lasting;
  for (Buffer& buffer : recording.buffers()) lasting[buffer.kept.get()] = &buffer;

  for (const std::unique_ptr<HostState>& state : recording.host_states()) {
    auto* watch = dynamic_cast<GradientWatch*>(state.get());
    if (watch == nullptr || !watch->after.defined()) continue;
    const auto made = lasting.find(watch->after.storage().get());
    if (made == lasting.end() || !made->second->made_by_step || !is_unseen(watch->after)) continue;
    std::weak_ptr<TensorImpl>& entry = gradients_[&watch->owner.impl()];
    const Tensor known(entry.lock());
    if (!known.defined()) {
      entry = watch->after.handle();
    } else if (can_stand_for(known, watch->after) && !lasting.contains(known.storage().get())) {
      copy(known, watch->after);
      made->second->kept = known.storage();
      watch->after = watch->owner.impl().grad = known;
    }
  }
}

}  // namespace mezzo::capturing

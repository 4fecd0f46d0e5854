#pragma once

#include "mezzo/core/recorder.h"

namespace mezzo {

/// Notes that a step uses a tensor's `.grad`, and ties it to the gradient that it found there. It
/// keeps neither alive, which would change what the step leaves behind.
struct GradientWatch : HostState {
  GradientWatch(const Tensor& watched, bool read_first)
      : owner(watched.handle()),
        before(watched.impl().grad.handle()),
        read_first(read_first),
        had_one(watched.impl().grad.defined()) {}

  bool holds() const override {
    const std::shared_ptr<TensorImpl> tensor = owner.lock();
    if (!tensor || !read_first) return tensor != nullptr;
    return tensor->grad.defined() == had_one && tensor->grad.handle() == before.lock();
  }

  std::weak_ptr<TensorImpl> owner, before;
  bool read_first, had_one;
};

}  // namespace mezzo

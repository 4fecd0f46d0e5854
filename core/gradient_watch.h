#pragma once

#include "mezzo/core/recorder.h"

namespace mezzo {

/// Keeps a recording tied to the memory that a tensor's gradient had before and after the step.
struct GradientWatch : HostState {
  GradientWatch(Tensor watched, bool read_first)
      : owner(std::move(watched)), read_first(read_first) {
    if (read_first) before = owner.impl().grad;
  }

  void finish() override { after = owner.impl().grad; }
  bool holds() const override { return !read_first || owner.impl().grad.is(before); }
  void after_replay() override { owner.impl().grad = after; }

  Tensor owner, before, after;
  bool read_first;
};

}  // namespace mezzo

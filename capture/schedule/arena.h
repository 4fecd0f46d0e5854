#pragma once

#include "mezzo/capture/schedule/memory_plan.h"

namespace mezzo::capturing {

/// The temporaries' memory. A step's recordings run one at a time, so they all share one.
class Arena {
 public:
  explicit Arena(Device device) : device_(device) {}

  Device device() const { return device_; }
  std::byte* data() const { return memory_ ? memory_->data() : nullptr; }
  const std::shared_ptr<std::any>& scratch() const { return scratch_; }
  /// May move the memory.
  void reserve(int64_t bytes);

 private:
  Device device_;
  std::unique_ptr<Storage> memory_;
  std::shared_ptr<std::any> scratch_ = std::make_shared<std::any>();
};

/// Binds the primitives of `graph` to memory, and has their backend prepare them: now, and again
/// whenever the arena or a kept buffer has moved.
std::unique_ptr<Executable> prepare_in(std::shared_ptr<Arena> arena, StepGraph graph,
                                       const std::vector<int>& branches, const MemoryPlan& plan);

}  // namespace mezzo::capturing

#pragma once

#include <set>

#include "mezzo/core/primitives.h"
#include "mezzo/cuda/runtime/gpu.h"

namespace mezzo::cuda {

/// The storages on one device that primitives use.
class Storages : public Fields {
 public:
  explicit Storages(Device device) : device_(device) {}

  void add(const Primitive& primitive) { visit_fields(const_cast<Primitive&>(primitive), *this); }
  void note_use(Gpu& gpu) const {
    for (void* data : found_) gpu.allocator().note_use(data, gpu.stream().get());
  }
  void order_after_other_users(Gpu& gpu) const {
    gpu.allocator().order_after_other_users(found_, gpu.stream().get());
  }

 private:
  void on_tensor(Tensor& tensor, Access /*access*/) override {
    if (tensor.device() == device_) found_.insert(tensor.storage()->data());
  }

  Device device_;
  std::set<void*> found_;
};

}  // namespace mezzo::cuda

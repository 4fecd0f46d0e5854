#pragma once

#include <optional>

#include "mezzo/core/device.h"
#include "mezzo/core/dtype.h"

namespace mezzo {

/// How to make a tensor. A dtype or a device converts to it, and each setter returns a changed
/// copy: `TensorOptions(kCUDA).dtype(kFloat16).requires_grad(true)`.
class TensorOptions {
 public:
  TensorOptions() = default;
  TensorOptions(DType dtype) : dtype_(dtype) {}
  TensorOptions(Device device) : device_(device) {}
  TensorOptions(DType dtype, Device device) : dtype_(dtype), device_(device) {}

  [[nodiscard]] TensorOptions dtype(DType dtype) const {
    return with(&TensorOptions::dtype_, dtype);
  }
  [[nodiscard]] TensorOptions device(Device device) const {
    return with(&TensorOptions::device_, device);
  }
  [[nodiscard]] TensorOptions device(Device kind, int index) const { return device({kind, index}); }
  [[nodiscard]] TensorOptions requires_grad(bool required) const {
    return with(&TensorOptions::requires_grad_, required);
  }
  [[nodiscard]] TensorOptions pinned_memory(bool pinned) const {
    return with(&TensorOptions::pinned_memory_, pinned);
  }

  DType dtype() const { return dtype_or(kFloat32); }
  Device device() const { return device_or(kCPU); }
  bool requires_grad() const { return requires_grad_; }
  bool pinned_memory() const { return pinned_memory_; }
  DType dtype_or(DType fallback) const { return dtype_.value_or(fallback); }
  Device device_or(Device fallback) const { return device_.value_or(fallback); }
  const std::optional<DType>& dtype_opt() const { return dtype_; }

 private:
  template <class Field, class Value>
  TensorOptions with(Field TensorOptions::* field, Value value) const {
    TensorOptions changed = *this;
    changed.*field = value;
    return changed;
  }

  std::optional<DType> dtype_;
  std::optional<Device> device_;
  bool requires_grad_ = false, pinned_memory_ = false;
};

}  // namespace mezzo

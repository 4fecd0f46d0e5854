#pragma once

#include "mezzo/core/modes.h"
#include "mezzo/core/tensor.h"

namespace mezzo::amp {

/// What an op does with floating-point inputs inside an autocast region. float64 is left alone.
enum class Rule : uint8_t {
  /// It keeps their dtype, or promotes.
  kFollow,
  /// It runs in the region's 16-bit type: products and recurrences.
  kLow,
  /// It returns float32: sums, losses, and functions that leave the 16-bit range.
  kFloat32
};

/// The dtype that `rule` makes of `dtype` on `device`, on this thread.
DType apply_rule(Rule rule, DType dtype, Device device);

inline bool is_autocast_enabled(DeviceType type) { return modes().autocast_on(type).has_value(); }

/// Opens an autocast region on this thread for a scope. float32 closes any that is open.
class Autocast {
 public:
  Autocast(Device device, DType dtype);

 private:
  ModesGuard restore_;
};

/// As Autocast, without the scope.
void set_autocast(DeviceType type, DType dtype);

}  // namespace mezzo::amp

#pragma once

#include "mezzo/amp/policy.h"
#include "mezzo/core/modes.h"
#include "mezzo/core/tensor.h"

namespace mezzo::amp {

/// The rule of `op` on this thread: `declared`, unless an open region overrides it.
Rule rule_in_force(std::string_view op, Rule declared);

/// The dtype that `rule` makes of `dtype` on `device`, on this thread.
DType apply_rule(Rule rule, DType dtype, Device device);

inline bool is_autocast_enabled(DeviceType type) { return modes().autocast_on(type).has_value(); }

/// Opens an autocast region on this thread for a scope. Its overrides add to those of the regions
/// around it. A policy of float32 turns casting off.
class Autocast {
 public:
  [[nodiscard]] Autocast(Device device, const Policy& policy);
  /// On every device.
  [[nodiscard]] explicit Autocast(const Policy& policy);

 private:
  ModesGuard restore_;
};

/// As Autocast, without the scope.
void set_autocast(DeviceType type, const Policy& policy);

}  // namespace mezzo::amp

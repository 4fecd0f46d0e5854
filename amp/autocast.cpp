#include "mezzo/amp/autocast.h"

namespace mezzo::amp {

DType apply_rule(Rule rule, DType dtype, Device device) {
  if (rule == Rule::kFollow || !is_floating(dtype) || dtype == kFloat64) return dtype;
  const std::optional<DType>& low = modes().autocast_on(device.type);
  if (!low) return dtype;
  return rule == Rule::kLow ? *low : kFloat32;
}

Autocast::Autocast(Device device, DType dtype) { set_autocast(device.type, dtype); }

void set_autocast(DeviceType type, DType dtype) {
  MEZZO_CHECK_AS(ValueError, is_half(dtype) || dtype == kFloat32,
                 "autocast: the dtype must be float16, bfloat16 or float32, but is ", dtype);
  modes().autocast_on(type) = is_half(dtype) ? std::optional(dtype) : std::nullopt;
}

}  // namespace mezzo::amp

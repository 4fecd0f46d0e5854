#include "mezzo/amp/autocast.h"

#include <mutex>
#include <set>

#include "mezzo/amp/float8.h"

namespace mezzo::amp {
namespace {

/// Equal sets of overrides have one address, by which a recording knows them.
const Rules* interned(Rules rules) {
  static std::mutex mutex;
  static auto& known = *new std::set<Rules>;
  const std::scoped_lock lock(mutex);
  return &*known.insert(std::move(rules)).first;
}

}  // namespace

Rule rule_in_force(std::string_view op, Rule declared) {
  const Rules* overrides = modes().rule_overrides;
  if (overrides == nullptr) return declared;
  const auto found = overrides->find(op);
  return found != overrides->end() ? found->second : declared;
}

DType apply_rule(Rule rule, DType dtype, Device device) {
  if (rule == Rule::kFollow || !is_floating(dtype) || dtype == kFloat64) return dtype;
  const std::optional<DType> low = half_type_in_force(device.type);
  if (!low || (rule == Rule::kWideRange && dtype != kFloat16)) return dtype;
  return rule == Rule::kLow ? *low : kFloat32;
}

Autocast::Autocast(Device device, const Policy& policy) { set_autocast(device.type, policy); }

Autocast::Autocast(const Policy& policy) {
  for (Device device : {kCPU, kCUDA}) set_autocast(device.type, policy);
}

void set_autocast(DeviceType type, const Policy& policy) {
  Modes& current = modes();
  if (policy.dtype() == kFloat8 && current.autocast_on(type) != kFloat8) forget_embeddings();
  current.autocast_on(type) =
      policy.dtype() != kFloat32 ? std::optional(policy.dtype()) : std::nullopt;
  if (policy.overrides().empty()) return;
  Rules merged = policy.overrides();
  if (const Rules* outer = current.rule_overrides) merged.insert(outer->begin(), outer->end());
  current.rule_overrides = interned(std::move(merged));
}

}  // namespace mezzo::amp

#include "mezzo/amp/policy.h"

#include "mezzo/amp/float8.h"
#include "mezzo/core/error.h"

namespace mezzo::amp {

Rules& declared_rules() {
  static Rules rules;
  return rules;
}

Policy::Policy(DType dtype, Rules overrides) : dtype_(dtype), overrides_(std::move(overrides)) {
  MEZZO_CHECK_AS(ValueError, is_half(dtype) || dtype == kFloat32 || dtype == kFloat8,
                 "autocast: the dtype must be float8, float16, bfloat16 or float32, but is ",
                 dtype);
  for (const auto& [op, rule] : overrides_) {
    MEZZO_CHECK_AS(ValueError, declared_rules().contains(op),
                   "autocast: no op with a casting rule is called '", op,
                   "'; docs/casting-rules.md lists them");
  }
}

Policy Policy::with(const std::string& op, Rule rule) const {
  Rules changed = overrides_;
  changed[op] = rule;
  return {dtype_, std::move(changed)};
}

}  // namespace mezzo::amp

#pragma once

#include <map>
#include <string>

#include "mezzo/core/dtype.h"

namespace mezzo::amp {

/// What an op does with floating-point inputs inside an autocast region. float64 is left alone.
enum class Rule : uint8_t {
  /// It keeps their dtype, or takes the widest.
  kFollow,
  /// It runs in the region's 16-bit type: GEMMs and recurrences.
  kLow,
  /// It returns float32: sums, losses, and functions that leave the 16-bit range.
  kFloat32,
  /// As kFollow, but float16 becomes float32, as the results may be too small for its range.
  kWideRange
};

/// Rules by the name of the op.
struct Rules : std::map<std::string, Rule, std::less<>> {
  using map::map;
};

/// Every op's own rule. Each `Op` adds itself.
Rules& declared_rules();

/// How a region or a module casts: to which 16-bit type, and with which rules changed.
class Policy {
 public:
  /// float32 casts nothing. Raises for an override that names no op.
  Policy(DType dtype, Rules overrides = {});

  DType dtype() const { return dtype_; }
  const Rules& overrides() const { return overrides_; }
  Policy with(const std::string& op, Rule rule) const;

  friend bool operator==(const Policy&, const Policy&) = default;

 private:
  DType dtype_;
  Rules overrides_;
};

}  // namespace mezzo::amp

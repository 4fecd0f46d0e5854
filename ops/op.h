#pragma once

#include <map>

#include "mezzo/amp/autocast.h"
#include "mezzo/autograd/tape.h"

namespace mezzo {

void check_floating(const char* op, const Tensor& x);

/// The declaration of an op: its name and its precision rule. Each is a constant beside the op's
/// definition, and is listed in `all`, against which the test table is checked.
class Op {
 public:
  /// Without a rule, the op follows its inputs, and no policy can name it.
  explicit Op(const char* name, std::optional<amp::Rule> rule = amp::Rule::kFollow);
  Op(const Op&) = delete;
  Op& operator=(const Op&) = delete;
  virtual ~Op() = default;

  static const std::map<std::string_view, const Op*>& all();

  /// The dtype in which this op takes `x`, under any autocast.
  DType dtype_for(const Tensor& x) const { return dtype_for(x.dtype(), x.device()); }
  DType dtype_for(DType dtype, Device device) const {
    return amp::apply_rule(amp::rule_in_force(name, rule), dtype, device);
  }
  /// The same, for inputs that must agree in device, and outside autocast in dtype. Undefined ones
  /// are passed over.
  DType dtype_for(std::initializer_list<Tensor> inputs) const;
  void check_floating(const Tensor& x) const { mezzo::check_floating(name, x); }

  const char* const name;
  const amp::Rule rule;
};

}  // namespace mezzo

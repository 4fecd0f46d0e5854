#include "mezzo/ops/op.h"

#include "mezzo/core/dispatch.h"

namespace mezzo {
namespace {

std::map<std::string_view, const Op*>& registry() {
  static std::map<std::string_view, const Op*> ops;
  return ops;
}

void refuse_float8(const char* op, DType dtype) {
  MEZZO_CHECK(!is_float8(dtype), op, ": ", dtype,
              " is only for storage; convert the tensor to a wider dtype first");
}

}  // namespace

Op::Op(const char* name, std::optional<amp::Rule> rule)
    : name(name), rule(rule.value_or(amp::Rule::kFollow)) {
  registry().emplace(name, this);
  if (rule) amp::declared_rules().emplace(name, *rule);
}

const std::map<std::string_view, const Op*>& Op::all() { return registry(); }

DType Op::dtype_for(std::initializer_list<Tensor> inputs) const {
  check_same_device(name, inputs);
  const Tensor& first = *inputs.begin();
  const bool may_widen =
      amp::is_autocast_enabled(first.device().type) && is_floating(first.dtype());
  DType dtype = dtype_for(first);
  for (const Tensor& input : inputs) {
    if (!input.defined() || dtype_for(input) == dtype) continue;
    MEZZO_CHECK(may_widen && is_floating(input.dtype()), name,
                ": inputs must have one dtype, but are ", first.dtype(), ' ', first.shape(),
                " and ", input.dtype(), ' ', input.shape());
    dtype = promote_types(dtype, dtype_for(input));
  }
  refuse_float8(name, dtype);
  return dtype;
}

void check_floating(const char* op, const Tensor& x) {
  MEZZO_CHECK(is_floating(x.dtype()), op, ": expected a floating-point tensor, but got ",
              x.dtype());
  refuse_float8(op, x.dtype());
}

}  // namespace mezzo

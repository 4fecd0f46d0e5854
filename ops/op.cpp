#include "mezzo/ops/op.h"

#include "mezzo/core/dispatch.h"

namespace mezzo {
namespace {

std::map<std::string_view, const Op*>& registry() {
  static std::map<std::string_view, const Op*> ops;
  return ops;
}

}  // namespace

Op::Op(const char* name, amp::Rule rule) : name(name), rule(rule) {
  registry().emplace(name, this);
}

const std::map<std::string_view, const Op*>& Op::all() { return registry(); }

DType Op::dtype_for(std::initializer_list<Tensor> inputs) const {
  check_same_device(name, inputs);
  const Tensor& first = *inputs.begin();
  const DType dtype = dtype_for(first);
  for (const Tensor& input : inputs) {
    MEZZO_CHECK(!input.defined() || dtype_for(input) == dtype, name,
                ": inputs must have one dtype, but are ", first.dtype(), ' ', first.shape(),
                " and ", input.dtype(), ' ', input.shape());
  }
  return dtype;
}

void Op::check_floating(const Tensor& x) const {
  MEZZO_CHECK(is_floating(x.dtype()), name, ": expected a floating-point tensor, but got ",
              x.dtype());
}

}  // namespace mezzo

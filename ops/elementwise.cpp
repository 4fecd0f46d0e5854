#include "mezzo/ops/elementwise.h"

#include <cmath>

#include "mezzo/amp/float8.h"
#include "mezzo/autograd/aliasing.h"
#include "mezzo/autograd/higher_order.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/map.h"
#include "mezzo/core/origin.h"
#include "mezzo/ops/convert.h"
#include "mezzo/ops/require.h"

namespace mezzo {
namespace {

/// A number is compared with a 16-bit tensor as that type would hold it, so that 0.1 equals 0.1.
double rounded_to_half(double value, DType dtype) {
  if (!std::isfinite(value) || value == 0) return value;
  const int last_place =
      dtype == kFloat16 ? std::max(std::ilogb(value), -14) - 10 : std::ilogb(value) - 7;
  return std::ldexp(std::nearbyint(std::ldexp(value, -last_place)), last_place);
}

void check_divisor(const Operand& divisor) {
  constexpr const char* kMessage = "ZeroDivisionError: an integer was divided by zero";
  if (divisor.is_tensor()) return require_all(cast(divisor.tensor, kBool), kMessage);
  MEZZO_CHECK(divisor.scalar.to<int64_t>() != 0, kMessage);
}

/// Sums a gradient's formula on the tape. Its operands are the result's gradient, those of the op,
/// and the result.
Tensor taped_gradient(Formula formula, const Shape& shape, DType dtype) {
  Operands& operands = formula.operands;
  const Tensor grad = operands[0].tensor;
  const std::vector<autograd::Edge>& inputs = autograd::running_node()->inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Operand& operand = operands[i + 1];
    if (!inputs[i].node || !formula.program->reads(i + 1)) continue;
    // A scalar tensor on the CPU has become a number by now.
    if (!operand.is_tensor()) operand = filled({}, operand.scalar, formula.compute, grad.device());
    operand.tensor = autograd::as_input(i, operand.tensor);
  }
  operands.back().tensor = autograd::as_output(0, operands.back().tensor);
  return autograd::taped_sum(grad.shape(), shape, std::move(formula), dtype);
}

/// The device of the operands. As in PyTorch, a scalar tensor on the CPU goes with any device.
Device common_device(const char* op, const Operands& operands) {
  std::optional<Device> device;
  for (const Operand& operand : operands) {
    const Tensor& x = operand.tensor;
    if (!x.defined() || (x.dim() == 0 && x.device().is_cpu())) continue;
    MEZZO_CHECK(device.value_or(x.device()) == x.device(), op,
                ": tensors are on different devices, ", device.value_or(kCPU), " and ", x.device());
    device = x.device();
  }
  return device.value_or(kCPU);
}

}  // namespace

struct Elementwise::Call {
  Formula formula;
  DType result;
  Shape shape;
  /// The operands that have a gradient, as given; empty if the call is not recorded.
  Tensors inputs;
};

Elementwise::Elementwise(const char* name, amp::Rule rule, Domain domain,
                         const std::vector<Expr>& forward, const std::vector<Expr>& gradients)
    : Op(name, rule), domain_(domain), forward_(&Program::compile(forward)) {
  for (const Expr& gradient : gradients) gradients_.push_back(&Program::compile({&gradient, 1}));
}

Elementwise::Call Elementwise::prepare(Operands operands) const {
  if (std::ranges::none_of(operands, &Operand::is_tensor))
    operands[0] = filled({}, operands[0].scalar, operands[0].scalar.dtype(), kCPU);
  const Device device = common_device(name, operands);
  // A learned gain or shift of one element does not widen bfloat16, as a layer's bias does not.
  // That costs one rounding; float16 would lose its range, and so is widened.
  DType dtype = result_type(operands);
  if (dtype == kFloat32 && amp::half_type_in_force(device.type) == kBFloat16 &&
      result_type(operands, /*weak_gains=*/true) == kBFloat16)
    dtype = kBFloat16;
  MEZZO_CHECK(dtype != kBool || (domain_ != Domain::kNumbers && domain_ != Domain::kDivision), name,
              ": is not defined for bool");
  if (domain_ == Domain::kDivision && !is_floating(dtype)) check_divisor(operands[1]);
  MEZZO_CHECK(!is_floating(dtype) || domain_ != Domain::kIntegers, name, ": is not defined for ",
              dtype);
  const bool is_precise = domain_ == Domain::kPreciseReals;
  if ((domain_ == Domain::kReals || is_precise) && !is_floating(dtype)) dtype = default_dtype();
  if (domain_ == Domain::kLikeFirst) dtype = operands[0].tensor.dtype();
  dtype = dtype_for(dtype, device);

  Call call{{forward_, is_precise ? kFloat64 : compute_type(dtype), {}},
            domain_ == Domain::kPredicate ? kBool : dtype};
  bool taped = false;
  for (size_t i = 0; i < gradients_.size(); ++i) {
    taped |= operands[i].is_tensor() && operands[i].tensor.requires_grad();
  }
  if (taped && is_floating(call.result) && is_grad_enabled()) {
    for (size_t i = 0; i < gradients_.size(); ++i) call.inputs.push_back(operands[i].tensor);
  }
  for (Operand& operand : operands) {
    if (operand.is_tensor()) {
      call.shape = broadcast_shapes(name, call.shape, operand.tensor.shape());
      if (operand.tensor.device() != device) operand = operand.tensor.item();
    } else if (domain_ == Domain::kPredicate && is_half(dtype)) {
      operand = rounded_to_half(operand.scalar.to<double>(), dtype);
    }
  }
  call.formula.operands = std::move(operands);
  return call;
}

bool Elementwise::gradient_reads(const Call& call, size_t position) const {
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const Tensor& input = call.inputs[i];
    if (input.defined() && input.requires_grad() && gradients_[i]->reads(position)) return true;
  }
  return false;
}

void Elementwise::tape(const Call& call, const Operands& values, const Tensor& result) const {
  // The gradient's arguments after the first: a number as it is, a tensor only if it is read.
  std::vector<std::pair<Operand, Saved>> kept(values.size() + 1);
  bool saves = false;
  for (size_t i = 0; i < kept.size(); ++i) {
    if (!gradient_reads(call, i + 1)) continue;
    const Operand& value = i < values.size() ? values[i] : Operand(result);
    kept[i] = {{value.kind, {}, value.scalar}, save(value.tensor)};
    saves |= value.tensor.defined();
  }
  std::vector<std::pair<Shape, DType>> wanted;
  for (const Tensor& input : call.inputs) {
    wanted.push_back(input.defined() ? std::pair(input.shape(), input.dtype())
                                     : std::pair(Shape(), kBool));
  }

  auto backward = [this, compute = call.formula.compute, kept = std::move(kept),
                   wanted = std::move(wanted)](const Tensors& grads, const Needs& needs) {
    const bool taped = autograd::tape_backward();
    Tensors results(needs.size());
    for (size_t i = 0; i < needs.size(); ++i) {
      if (!needs[i]) continue;
      const Program* program = gradients_[i];
      if (program == &Program::identity()) {
        results[i] = grads[0];
        continue;
      }
      Formula formula{program, compute, {grads[0]}};
      for (size_t k = 0; k < kept.size(); ++k) {
        const auto& [operand, saved] = kept[k];
        formula.operands.push_back(
            program->reads(k + 1) ? Operand(operand.kind, saved.get(), operand.scalar) : Operand());
      }
      results[i] = taped ? taped_gradient(std::move(formula), wanted[i].first, wanted[i].second)
                         : sum_to(wanted[i].first, std::move(formula), wanted[i].second);
    }
    return results;
  };
  autograd::attach(name, {&result, 1}, call.inputs, std::move(backward), /*reusable=*/!saves);
}

Tensor Elementwise::operator()(Operands operands) const {
  const ActivityScope activity(Activity::kOp, name);
  Call call = prepare(std::move(operands));
  if (call.inputs.empty()) return evaluate(std::move(call.formula), call.result);
  Tensor result = evaluate(call.formula, call.result);
  tape(call, call.formula.operands, result);
  return result;
}

void Elementwise::in_place(Operands operands) const {
  const ActivityScope activity(Activity::kOp, name);
  const Tensor target = operands[0].tensor;
  Call call = prepare(std::move(operands));
  MEZZO_CHECK(call.shape == target.shape(), name, ": a result of shape ", call.shape,
              " cannot be written in place to a tensor of shape ", target.shape());
  MEZZO_CHECK(category(call.result) <= category(target.dtype()), name, ": a ", call.result,
              " result cannot be written in place to a ", target.dtype(), " tensor");
  if (call.inputs.empty()) {
    overwrite(name, target, std::move(call.formula));
    return;
  }
  autograd::check_writable(name, target, /*taped=*/true);
  Operands before = call.formula.operands;
  for (size_t i = 0; i < before.size(); ++i) {
    Tensor& value = before[i].tensor;
    const bool overwritten = value.defined() && value.storage() == target.storage();
    if (overwritten && gradient_reads(call, i + 1)) value = copy_of(value);
  }
  store(target, call.formula);
  const Tensor result = target.detach();
  tape(call, before, result);
  autograd::adopt_history(target, result);
}

}  // namespace mezzo

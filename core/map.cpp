#include "mezzo/core/map.h"

#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/views.h"

namespace mezzo {
namespace {

Device device_of(const Formula& formula) {
  for (const Operand& operand : formula.operands) {
    if (operand.tensor.defined()) return operand.tensor.device();
  }
  fail("map: no operand is a tensor");
}

/// Memory that came from outside can belong to two storages, so its addresses are compared. Any
/// other need not exist yet.
int64_t address_of(const Tensor& x) {
  const Storage& storage = *x.storage();
  const auto start = storage.is_exposed() ? reinterpret_cast<int64_t>(storage.data()) : 0;
  return start + x.layout().offset * size_of(x.dtype());
}

/// The lowest address of a tensor, and one past its highest.
std::pair<int64_t, int64_t> extent(const Tensor& x) {
  const int64_t size = size_of(x.dtype());
  int64_t low = address_of(x);
  for (int d = 0; d < x.dim(); ++d) {
    if (x.strides()[d] < 0) low += (x.shape()[d] - 1) * x.strides()[d] * size;
  }
  return {low, low + (x.layout().span() + 1) * size};
}

/// Whether storing to `output` could change an element of `input` before it is read.
bool clobbers(const Tensor& output, const Tensor& input) {
  if (output.storage() != input.storage() &&
      !(output.storage()->is_exposed() && input.storage()->is_exposed()))
    return false;
  if (output.is(input) || output.numel() == 0 || input.numel() == 0) return false;
  const bool same_elements =
      address_of(output) == address_of(input) && output.dtype() == input.dtype() &&
      views::broadcast_strides(input.layout(), output.shape()) == output.strides();
  const auto [output_low, output_high] = extent(output);
  const auto [input_low, input_high] = extent(input);
  return !same_elements && output_low < input_high && input_low < output_high;
}

}  // namespace

Tensor empty_result(const Formula& formula, DType dtype) {
  const Shape shape = formula.shape();
  for (const Operand& operand : formula.operands) {
    const Tensor& model = operand.tensor;
    if (operand.is_tensor() && model.shape() == shape && !model.layout().repeats_elements()) {
      return empty_like(model, dtype);
    }
  }
  return empty(shape, dtype, device_of(formula));
}

Tensor evaluate(Formula formula, std::optional<DType> dtype) {
  Tensor result = empty_result(formula, dtype ? *dtype : result_type(formula.operands));
  dispatch(prim::Map{std::move(formula), {result}});
  return result;
}

void store(Tensors outputs, Formula formula) {
  for (const Tensor& output : outputs) {
    MEZZO_CHECK(!output.layout().repeats_elements(),
                "cannot write to an expanded tensor, whose elements share memory; clone it first");
    for (Operand& operand : formula.operands) {
      if (!operand.is_tensor()) continue;
      MEZZO_CHECK(broadcasts_to(operand.tensor.shape(), output.shape()), "cannot write values of ",
                  "shape ", operand.tensor.shape(), " to a tensor of shape ", output.shape());
      if (clobbers(output, operand.tensor)) operand.tensor = copy_of(operand.tensor);
    }
  }
  dispatch(prim::Map{std::move(formula), std::move(outputs)});
}

Tensor reduce_to(const Shape& target, prim::Reduction reduction, Formula formula, DType dtype,
                 double scale) {
  const Shape shape = formula.shape();
  Shape kept = target;
  while (kept.size() < shape.size()) kept.insert(0, 1);
  Tensor result = empty(target, dtype, device_of(formula));
  dispatch(
      prim::Reduce{reduction, std::move(formula), shape, {views::reshape(result, kept)}, scale});
  return result;
}

Tensor sum_to(const Shape& target, Formula formula, DType dtype) {
  if (formula.shape() == target) return evaluate(std::move(formula), dtype);
  return reduce_to(target, prim::Reduction::kSum, std::move(formula), dtype);
}

}  // namespace mezzo

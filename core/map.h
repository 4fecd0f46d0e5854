#pragma once

#include "mezzo/core/primitives/basic.h"

/// The everyday ways to dispatch a formula. None of them reaches the tape.
namespace mezzo {

/// An uninitialised result for `formula`, laid out like its first operand of the full shape.
Tensor empty_result(const Formula& formula, DType dtype);

/// Evaluates into a new tensor, by default of the type that the operands promote to.
Tensor evaluate(Formula formula, std::optional<DType> dtype = {});

/// Evaluates into existing tensors. Operands that overlap them are copied first.
void store(Tensors outputs, Formula formula);
inline void store(const Tensor& output, Formula formula) {
  store(Tensors{output}, std::move(formula));
}

template <class Function, class... Inputs>
Tensor map(const Function& function, Inputs&&... inputs) {
  return evaluate(formula(function, std::forward<Inputs>(inputs)...));
}

/// Reduces a formula to `target`, which must broadcast to the formula's shape.
Tensor reduce_to(const Shape& target, prim::Reduction reduction, Formula formula, DType dtype,
                 double scale = 1);

/// Undoes broadcasting, as a gradient must: sums to `target` if the formula is larger.
Tensor sum_to(const Shape& target, Formula formula, DType dtype);

}  // namespace mezzo

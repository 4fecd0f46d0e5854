#pragma once

#include <functional>

#include "mezzo/core/formula.h"

/// What the passes that fuse formulas share.
namespace mezzo::capturing {

/// Builds one formula out of several, with each distinct operand once.
class FormulaJoiner {
 public:
  explicit FormulaJoiner(DType compute) : compute_(compute) {}

  Expr input(const Operand& operand);

  /// Nothing if the formula would be too large for one kernel.
  std::optional<Formula> finish(std::span<const Expr> results) const;

 private:
  DType compute_;
  Operands operands_;
};

/// The results of `formula`, with `value_of` standing for each operand that it reads.
std::vector<Expr> results_of(const Formula& formula,
                             const std::function<Expr(const Operand&)>& value_of);

/// What a later load would make of `value` once it is stored in `dtype`; nothing if no expression
/// in `compute` says that.
std::optional<Expr> as_stored(const Expr& value, DType dtype, DType compute);

bool same_elements(const Tensor& a, const Tensor& b);

}  // namespace mezzo::capturing

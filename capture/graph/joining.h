#pragma once

#include <functional>

#include "mezzo/capture/graph/step_graph.h"
#include "mezzo/lowering/relocation.h"
#include "mezzo/lowering/substitution.h"

/// What the passes that fuse formulas share.
namespace mezzo::capturing {

/// How many primitives one may pass to join another. Its operands stay in memory all that way.
constexpr size_t kFarthest = 16;

inline constexpr auto kAddition = [](Expr a, Expr b) { return a + b; };
bool computes(const Formula& formula, const auto& function) {
  return formula.program == &program_of(function);
}
/// Whether all that it does is to run its maps.
inline bool is_plain(const prim::MapEach& each) {
  return !each.unless.defined() && !each.total.defined() && !each.first_unless.defined();
}

/// What a map copies without changing it, if that is all that it does.
const Tensor* copied_by(const prim::Map& map);
bool writes_zeros(const prim::Map& map);
/// The tensor whose rows a reduction adds up, if that is all that it does. Rows run along the last
/// dimension, and any before the last two make a stack.
const Tensor* rows_summed_by(const prim::Reduce& reduce);

/// Whether all that `formula` reads of `outputs` is each element's own.
bool reads_in_step(const Formula& formula, const Tensors& outputs);

/// That of a map or a reduction; null for other primitives.
const Formula* formula_of(const Primitive& primitive);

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

/// One map that stores what both do, where neither touches what the other writes.
std::optional<prim::Map> side_by_side(const prim::Map& first, const prim::Map& second);
/// Likewise if the second reads the first's results element for element.
std::optional<prim::Map> joined(const prim::Map& first, const prim::Map& second);

/// `later`, a formula over `shape`, working out for itself what it reads of the map's outputs.
std::optional<Formula> reading_through(const prim::Map& map, const Formula& later,
                                       const Shape& shape);

/// Leaves out the temporaries that nothing reads, unless that would leave nothing.
prim::Map without_unread_outputs(const StepGraph& graph, const prim::Map& map);

}  // namespace mezzo::capturing

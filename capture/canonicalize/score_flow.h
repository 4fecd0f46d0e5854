#pragma once

#include <set>

#include "mezzo/capture/graph/joining.h"

/// What happens to attention's scores, or to its weights, between two GEMMs or softmaxes.
namespace mezzo::capturing {

/// All that comes of one result through maps alone.
struct Flow {
  std::set<size_t> buffers, maps;
  /// The other primitives that read any of it.
  std::set<size_t> ends;

  /// Nothing if any of it outlives the step, or if there is more of it than attention needs.
  static std::optional<Flow> from(const StepGraph& graph, const Tensor& result);
};

/// A view in a flow, as `source` times `scale` plus `offset`, where no gate or dropout hides it.
struct Affine {
  Tensor source;
  double scale = 1;
  /// What the view would be if `source` were zeros.
  Expr offset = 0;
  bool adds = false;
  /// Each puts a number in some places. `fill` is the highest that those become.
  Tensors gates;
  std::optional<double> fill;
  /// An offset below this has left nothing of the source.
  double swamping = -0x1p27;
  /// The noise, the rate and the factor.
  Operands dropout;

  /// Nothing if the maps do anything else. The operands of `offset` are those of `joiner`.
  static std::optional<Affine> of(const StepGraph& graph, const Flow& flow, const Tensor& view,
                                  FormulaJoiner& joiner);
};

/// The last view that has rows of stride 1, in the line of copies that `view` comes from and that
/// last until `position`; and the first of that line, which is the same for equal views.
std::pair<Tensor, Tensor> behind_copies(const StepGraph& graph, const Tensor& view,
                                        size_t position);

}  // namespace mezzo::capturing

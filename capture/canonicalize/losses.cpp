#include <limits>

#include "mezzo/capture/graph/joining.h"
#include "mezzo/capture/graph/passes.h"
#include "mezzo/core/primitives/softmax.h"
#include "mezzo/core/views.h"
#include "mezzo/lowering/row_order.h"

namespace mezzo::capturing {
namespace {

/// Whether passes over the shape of `x`, a view of a contiguous `matrix`, go along all its rows.
bool goes_along_rows(const Shape& totals, const std::optional<Tensor>& x, const Shape& matrix) {
  bool fits = x && x->numel() == matrix.numel() && totals.numel() == matrix[0];
  for (int d = 0; fits && d < totals.size(); ++d)
    fits = totals[d] == x->size(d) || x->stride(d) == 1;
  return fits;
}

/// A log-softmax from whose every row one entry is gathered, and the scatter that undoes that.
class PickedLogSoftmax {
 public:
  PickedLogSoftmax(StepGraph& graph, size_t position)
      : graph_(graph),
        gather_at_(position),
        gather_(*graph.as<prim::Gather>(position)),
        order_(gather_.source.layout(), gather_.lookup.dim),
        shape_{order_.rows(), gather_.source.size(gather_.lookup.dim)} {}

  bool find() { return find_forward() && (find_backward() || is_only_gathered()); }

  void replace() {
    const DType wide = compute_type(logits_.dtype());
    const Tensor rows = temporary(shape_, logits_.dtype()),
                 targets = temporary({shape_[0]}, kInt64);
    // The gather has refused every bad index, and so must the loss.
    const prim::CrossEntropy loss{rows,
                                  targets,
                                  std::numeric_limits<int64_t>::min(),
                                  temporary({shape_[0]}, wide),
                                  temporary({shape_[0]}, wide),
                                  temporary({shape_[0]}, wide),
                                  {},
                                  {},
                                  gather_.lookup.op};
    const auto column = [](const Tensor& x) { return views::unsqueeze(x, 1); };
    const auto negated = [](const Tensor& x) { return formula([](Expr v) { return -v; }, x); };
    graph_.insert_before(gather_at_, prim::Map{value_of(logits_), {*in_matrix(stacked_, rows)}});
    graph_.insert_before(
        gather_at_, prim::Map{value_of(gather_.lookup.index), {order_.restored(column(targets))}});
    graph_.insert_before(gather_at_, loss);
    graph_.replace(gather_at_,
                   prim::Map{negated(order_.restored(column(loss.losses))), {gather_.out}});
    if (!backward_at_) return;

    const Tensor dlosses = temporary({shape_[0], 1}, wide),
                 drows = temporary(shape_, logits_.dtype());
    graph_.replace(scatter_at_, prim::Map{negated(graph_.as<prim::Scatter>(scatter_at_)->source),
                                          {order_.restored(dlosses)}});
    const Formula gradient{&program_of(prim::CrossEntropy::kGradient),
                           wide,
                           {rows, column(loss.peaks), column(loss.log_sums), Operand::coordinate(1),
                            column(targets), loss.ignore_index, dlosses}};
    graph_.insert_before(*backward_at_, prim::Map{gradient, {drows}});
    graph_.replace(*backward_at_,
                   prim::Map{value_of(*in_matrix(saved_, drows)),
                             graph_.as<prim::RowPasses>(*backward_at_)->map.outputs});
  }

 private:
  Tensor temporary(const Shape& shape, DType dtype) {
    return graph_.temporary(shape, dtype, logits_.device());
  }

  /// For a view of what is gathered from: the same entries of a matrix with a row for each index.
  std::optional<Tensor> in_matrix(const Tensor& view, const Tensor& matrix) const {
    return relocated(view, gather_.source, order_.restored(matrix));
  }
  bool covers_rows(const Shape& totals, const Tensor& view) const {
    return goes_along_rows(
        totals, in_matrix(view, view.alias({shape_, contiguous_strides(shape_)})), shape_);
  }

  bool find_forward() {
    const prim::Lookup& lookup = gather_.lookup;
    std::optional<size_t> maker = graph_.sole_writer(gather_.source);
    // Classes are compared as floats, which are exact only up to 2^24.
    if (!maker || lookup.allow_negative || shape_.numel() == 0 || shape_[1] > (1 << 24) ||
        lookup.index.shape() != gather_.source.shape().with(lookup.dim, 1))
      return false;
    // The steps of a loop may have been stacked after their softmax.
    if (const auto* copy = graph_.as<prim::Map>(*maker);
        copy != nullptr && copied_by(*copy) != nullptr) {
      made_ = *copied_by(*copy);
      stacked_ = copy->outputs[0];
      maker = graph_.sole_writer(made_);
    }
    const auto* passes = maker ? graph_.as<prim::RowPasses>(*maker) : nullptr;
    if (passes == nullptr || !computes(passes->map.formula, prim::softmax::kLogarithm) ||
        !graph_.lasts(passes->map.formula.operands[0].tensor, *maker, gather_at_))
      return false;
    const Tensor &x = passes->map.formula.operands[0].tensor, &y = passes->map.outputs[0];
    if (!made_.defined()) made_ = stacked_ = y;
    const std::optional<Tensor> logits = relocated(made_, y, x),
                                totals = relocated(made_, y, passes->reductions[0].outputs[0]);
    if (!logits || !totals || compute_type(x.dtype()) != passes->map.formula.compute) return false;
    logits_ = *logits;
    return covers_rows(unexpanded(*totals).shape(), stacked_);
  }

  bool is_only_gathered() const {
    return graph_.readers(made_).size() == 1 && graph_.readers(stacked_).size() == 1 &&
           !graph_.is_kept(made_) && !graph_.is_kept(stacked_);
  }

  bool find_backward() {
    for (const size_t reader : graph_.readers(made_)) {
      const auto* passes = graph_.as<prim::RowPasses>(reader);
      if (passes == nullptr || !computes(passes->map.formula, prim::softmax::kLogarithmGradient))
        continue;
      const Tensor& grad = passes->map.formula.operands[1].tensor;
      const std::vector<size_t>& writers = graph_.writers(grad);
      if (writers.size() != 2 || writers[0] < gather_at_ || graph_.is_kept(grad) ||
          graph_.readers(grad) != std::vector{writers[1], reader})
        continue;
      const auto* fill = graph_.as<prim::Map>(writers[0]);
      const auto* scatter = graph_.as<prim::Scatter>(writers[1]);
      const std::optional<Tensor> saved =
          relocated(passes->map.formula.operands[0].tensor, made_, stacked_);
      if (fill == nullptr || scatter == nullptr || !saved || !writes_zeros(*fill) ||
          !graph_.is_whole_temporary(fill->outputs[0]) ||
          scatter->target.shape() != gather_.source.shape() ||
          scatter->lookup.dim != gather_.lookup.dim ||
          !same_places(scatter->lookup.index, gather_.lookup.index) ||
          !graph_.lasts(gather_.lookup.index, gather_at_, writers[1]))
        continue;
      const std::optional<Tensor> scattered = relocated(*saved, gather_.source, scatter->target);
      if (!scattered || !same_places(*scattered, grad) ||
          !covers_rows(passes->reductions[0].outputs[0].shape(), *saved))
        continue;
      std::tie(saved_, scatter_at_, backward_at_) = std::tie(*saved, writers[1], reader);
      return true;
    }
    return false;
  }

  StepGraph& graph_;
  size_t gather_at_, scatter_at_ = 0;
  prim::Gather gather_;
  RowOrder order_;
  /// [rows, classes]
  Shape shape_;
  /// Of one shape: the softmax's input and its output, and that output where it is gathered from.
  Tensor logits_, made_, stacked_;
  /// What the softmax's gradient reads of its output, also where that is gathered from.
  Tensor saved_;
  std::optional<size_t> backward_at_;
};

}  // namespace

void recognize_losses(StepGraph& graph) {
  const size_t edits = graph.edits();
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    if (graph.as<prim::Gather>(position) == nullptr) continue;
    if (PickedLogSoftmax loss(graph, position); loss.find()) loss.replace();
  }
  graph.close_gaps();
  if (graph.edits() > edits) remove_dead_code(graph);
}

}  // namespace mezzo::capturing

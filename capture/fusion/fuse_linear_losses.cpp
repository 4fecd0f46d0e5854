#include "mezzo/capture/fusion/loss_gradient.h"
#include "mezzo/capture/graph/joining.h"
#include "mezzo/capture/graph/passes.h"
#include "mezzo/core/backend.h"
#include "mezzo/core/views.h"

namespace mezzo::capturing {
namespace {

/// Fewer logits pass through the cache, and fewer classes take less memory than the slopes would.
constexpr int64_t kLeastLogits = 1 << 23, kLeastClasses = 1 << 10;

/// Targets are held as floats, which are exact only up to 2^24.
constexpr int64_t kMostClasses = 1 << 24;

/// The primitives that make and use the logits of one loss, and their gradient.
class LinearLossParts {
 public:
  LinearLossParts(StepGraph& graph, size_t position)
      : graph_(graph),
        loss_(std::get<prim::CrossEntropy>(graph.primitives[position])),
        loss_at_(position) {}

  bool find() { return find_layer() && find_gradient() && find_uses_of_gradient(); }

  void fuse() {
    const int64_t rows = inputs_.input.size(0);
    const Tensor slopes = temporary(inputs_.input.shape()), dlosses = temporary({rows, 1});
    graph_.remove(layer_at_);
    for (const size_t margin : margins_) graph_.remove(margin);
    graph_.replace(loss_at_, prim::LinearLoss{inputs_, loss_.losses, loss_.log_sums, slopes});
    graph_.replace(gradient_at_, prim::Map{*dlosses_, {dlosses}});
    if (dinput_at_) {
      const auto gemm = [](Expr slope, Expr dloss) { return slope * dloss; };
      graph_.replace(*dinput_at_, prim::Map{formula(gemm, slopes, dlosses),
                                            {graph_.as<prim::Matmul>(*dinput_at_)->out}});
    }
    if (dweight_at_) fuse_parameter_gradients(*dweight_at_, views::select(dlosses, 1, 0));
  }

 private:
  Tensor temporary(const Shape& shape) {
    return graph_.temporary(shape, kFloat32, loss_.logits.device());
  }

  bool find_layer() {
    const std::vector<size_t>& writers = graph_.writers(graph_.buffer_of(loss_.logits));
    const auto* layer = writers.size() == 1 ? graph_.as<prim::Matmul>(writers[0]) : nullptr;
    if (layer == nullptr || layer->accumulate || layer->out.dim() != 2 ||
        !is_half(layer->out.dtype()) || !graph_.is_whole_temporary(layer->out) ||
        layer->a.size(1) == 0 || layer->a.size(1) > prim::LinearLossInputs::kMostWidth)
      return false;
    const int64_t classes = loss_.logits.size(1);
    if (classes < kLeastClasses || classes > std::min(layer->out.size(1), kMostClasses) ||
        loss_.logits.numel() < kLeastLogits ||
        !same_elements(loss_.logits, views::slice(layer->out, 1, 0, classes)))
      return false;
    layer_at_ = writers[0];
    inputs_ = {layer->a,      views::transposed(layer->b), layer->bias, classes,
               loss_.targets, loss_.ignore_index,          loss_.op};
    return true;
  }

  bool find_gradient() {
    const std::vector<size_t>& readers = graph_.readers(graph_.buffer_of(loss_.logits));
    const auto* map = readers.size() == 2 ? graph_.as<prim::Map>(readers[1]) : nullptr;
    if (map == nullptr || map->formula.compute != kFloat32) return false;
    gradient_at_ = readers[1];
    for (const Tensor& statistic : {loss_.peaks, loss_.log_sums}) {
      if (!graph_.is_whole_temporary(statistic) ||
          graph_.readers(graph_.buffer_of(statistic)) != std::vector{gradient_at_})
        return false;
    }
    dlosses_ = gradient_of_rows(loss_, *map);
    const Tensor &stored = map->outputs[0], &logits = graph_.as<prim::Matmul>(layer_at_)->out;
    if (!dlosses_ || stored.dtype() != logits.dtype() || stored.layout() != loss_.logits.layout())
      return false;
    gradient_ = stored.alias(logits.layout());
    return graph_.is_whole_temporary(gradient_) && find_margins();
  }

  /// Whether the gradient's padding is zeros, and nothing else writes to it.
  bool find_margins() {
    margins_ = graph_.writers(graph_.buffer_of(gradient_));
    std::erase(margins_, gradient_at_);
    const int64_t extra = gradient_.size(1) - inputs_.classes;
    if (extra == 0) return margins_.empty();
    const auto* fill = margins_.size() == 1 ? graph_.as<prim::Map>(margins_[0]) : nullptr;
    return fill != nullptr && writes_zeros(*fill) &&
           same_elements(fill->outputs[0], views::slice(gradient_, 1, inputs_.classes, extra));
  }

  bool sums_gradient_over_rows(const prim::Reduce& sum) const {
    const Tensor* rows = rows_summed_by(sum);
    return rows != nullptr && same_elements(*rows, gradient_);
  }

  bool find_uses_of_gradient() {
    for (const size_t reader : graph_.readers(graph_.buffer_of(gradient_))) {
      const auto* gemm = graph_.as<prim::Matmul>(reader);
      const auto multiplies = [&](const Tensor& a, const Tensor& b) {
        return gemm != nullptr && !gemm->bias.defined() && same_elements(gemm->a, a) &&
               same_elements(gemm->b, b);
      };
      const auto* sum = graph_.as<prim::Reduce>(reader);
      if (!dinput_at_ && multiplies(gradient_, inputs_.weight) && !gemm->accumulate) {
        dinput_at_ = reader;
      } else if (!dweight_at_ && multiplies(views::transposed(gradient_), inputs_.input)) {
        dweight_at_ = reader;
      } else if (!dbias_at_ && sum != nullptr && sums_gradient_over_rows(*sum)) {
        dbias_at_ = reader;
      } else {
        return false;
      }
    }
    const size_t last = std::max(dinput_at_.value_or(loss_at_), dweight_at_.value_or(loss_at_));
    return (dweight_at_ || !dbias_at_) && graph_.inputs_last_until(layer_at_, last) &&
           graph_.inputs_last_until(loss_at_, last);
  }

  void fuse_parameter_gradients(size_t position, const Tensor& dlosses) {
    const prim::Matmul gemm = *graph_.as<prim::Matmul>(position);
    prim::LinearLossBackward backward{inputs_, loss_.log_sums, dlosses, gemm.out};
    if (dbias_at_) {
      const Tensors outputs = graph_.as<prim::Reduce>(*dbias_at_)->outputs;
      backward.dbias = temporary(outputs[0].shape());
      graph_.replace(*dbias_at_, prim::Map{value_of(backward.dbias), outputs});
    }
    const size_t first = std::min(position, dbias_at_.value_or(position));
    if (!gemm.accumulate && first == position) return graph_.replace(position, std::move(backward));
    backward.dweight = temporary(gemm.out.shape());
    const auto sum = [](Expr earlier, Expr added) { return earlier + added; };
    graph_.replace(position, prim::Map{gemm.accumulate ? formula(sum, gemm.out, backward.dweight)
                                                       : value_of(backward.dweight),
                                       {gemm.out}});
    graph_.insert_before(first, std::move(backward));
  }

  StepGraph& graph_;
  prim::CrossEntropy loss_;
  prim::LinearLossInputs inputs_;
  /// That of the logits, with its padding.
  Tensor gradient_;
  std::optional<Formula> dlosses_;
  size_t layer_at_ = 0, loss_at_, gradient_at_ = 0;
  std::vector<size_t> margins_;
  std::optional<size_t> dinput_at_, dweight_at_, dbias_at_;
};

}  // namespace

void fuse_linear_losses(StepGraph& graph) {
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    const auto* loss = std::get_if<prim::CrossEntropy>(&graph.primitives[position]);
    if (loss == nullptr || loss->spreads.defined() ||
        !backend(loss->logits.device()).runs_linear_losses())
      continue;
    if (LinearLossParts parts(graph, position); parts.find()) parts.fuse();
  }
}

}  // namespace mezzo::capturing

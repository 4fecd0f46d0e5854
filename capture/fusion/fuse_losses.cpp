#include "mezzo/capture/fusion/loss_gradient.h"
#include "mezzo/capture/graph/passes.h"
#include "mezzo/capture/loops/gathering.h"

namespace mezzo::capturing {
namespace {

/// Whether the map goes over the logits, reads only its own row of what the loss writes, and
/// overwrites nothing that the loss uses.
bool follows_row_by_row(const prim::CrossEntropy& loss, const prim::Map& map) {
  if (map.outputs[0].shape() != loss.logits.shape() || loss.logits.numel() == 0) return false;
  for (const Tensor& used : {loss.logits, loss.targets, loss.losses, loss.peaks, loss.log_sums}) {
    if (std::ranges::any_of(
            map.outputs, [&](const Tensor& output) { return output.storage() == used.storage(); }))
      return false;
  }
  for (const Tensor& of_rows : {loss.losses, loss.peaks, loss.log_sums}) {
    for (const Operand& read : map.formula.operands) {
      const Tensor& x = read.tensor;
      if (!x.defined() || x.storage() != of_rows.storage()) continue;
      if (x.shape() != Shape{of_rows.numel(), 1} || !x.is_contiguous() ||
          x.layout().offset != of_rows.layout().offset)
        return false;
    }
  }
  return true;
}

}  // namespace

void fuse_losses(StepGraph& graph) {
  std::vector<Group> pairs;
  std::vector<bool> is_taken(graph.primitives.size());
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    const auto* loss = std::get_if<prim::CrossEntropy>(&graph.primitives[position]);
    if (loss == nullptr) continue;
    for (size_t reader : graph.readers(graph.buffer_of(loss->peaks))) {
      const auto* map = std::get_if<prim::Map>(&graph.primitives[reader]);
      if (map == nullptr || reader < position || is_taken[reader] ||
          !follows_row_by_row(*loss, *map))
        continue;
      pairs.push_back({position, reader});
      is_taken[reader] = true;
      break;
    }
  }
  for (const Group& pair : bring_together(graph, pairs)) {
    prim::CrossEntropyAndMap fused{std::get<prim::CrossEntropy>(graph.primitives[pair[0]]),
                                   std::get<prim::Map>(graph.primitives[pair[1]])};
    fused.is_zero_if_ignored = gradient_of_rows(fused.loss, fused.map).has_value();
    graph.remove(pair[1]);
    graph.replace(pair[0], std::move(fused));
  }
}

}  // namespace mezzo::capturing

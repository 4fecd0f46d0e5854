#include "mezzo/capture/loops/batched_forms.h"

#include "mezzo/capture/graph/joining.h"
#include "mezzo/core/views.h"

namespace mezzo::capturing {
namespace {

bool is_shared(const Tensor& stack) { return stack.stride(0) == 0; }
Tensor entry_of(const Tensor& stack) { return views::select(stack, 0, 0); }

/// Noise follows an element's position, which batching would change.
bool is_repeatable(const Formula& formula) {
  return std::ranges::none_of(formula.operands, [](const Operand& operand) {
    return operand.kind == Operand::Kind::kRandom;
  });
}

/// Broadcasting aligns dimensions from the right, so a stack needs the full rank of its loop.
Tensor with_rank(Tensor stack, int rank) {
  while (stack.dim() < rank) stack = views::unsqueeze(stack, 1);
  return stack;
}

void lift(Formula& formula, int rank) {
  for (Operand& operand : formula.operands) {
    if (operand.kind == Operand::Kind::kCoordinate) {
      operand = Operand::coordinate(operand.scalar.to<int>() + 1);
    } else if (operand.is_tensor()) {
      operand =
          is_shared(operand.tensor) ? entry_of(operand.tensor) : with_rank(operand.tensor, rank);
    }
  }
}

void lift(prim::Map& map) { lift(map.formula, map.outputs[0].dim()); }

void lift(prim::Reduce& reduce, int64_t count) {
  reduce.shape.insert(0, count);
  lift(reduce.formula, reduce.shape.size());
  for (Tensor& output : reduce.outputs) output = with_rank(output, reduce.shape.size());
}

/// Repeats of a loop over a matrix become one over a taller matrix, as GEMMs and losses do, so
/// that later passes find them as they would in a model without steps. False if they cannot.
bool join_rows(Primitive& stacked, Stacker& stacker) {
  auto* map = std::get_if<prim::Map>(&stacked);
  auto* reduce = std::get_if<prim::Reduce>(&stacked);
  if (map == nullptr && reduce == nullptr) return false;
  Formula& formula = map != nullptr ? map->formula : reduce->formula;
  Tensors& outputs = map != nullptr ? map->outputs : reduce->outputs;
  const Shape loop = map != nullptr ? entry_of(outputs[0]).shape() : reduce->shape;
  if (loop.size() != 2) return false;

  const auto is_common = [](const Tensor& x) {
    return is_shared(x) && with_rank(x, 3).size(1) == 1;
  };
  const auto by_row = [&](const Tensor& x) {
    return views::expand(with_rank(x, 3), with_rank(x, 3).shape().with(1, loop[0]));
  };
  const auto is_in_place = [&](const Tensor& x) {
    return is_common(x) || Stacker::try_join(by_row(x), 0).has_value();
  };
  const auto fits = [&](const Operand& x) {
    if (x.kind == Operand::Kind::kCoordinate) return x.scalar.to<int>() == 1;
    // One value for each row is little to copy.
    return !x.is_tensor() || is_in_place(x.tensor) ||
           (by_row(x.tensor).size(2) == 1 && loop[1] > 1);
  };
  if (!std::ranges::all_of(formula.operands, fits) || !std::ranges::all_of(outputs, is_in_place))
    return false;
  if (reduce != nullptr) reduce->shape[0] *= outputs[0].size(0);
  for_each_tensor(stacked, [&](Tensor& x, Fields::Access /*access*/) {
    x = is_common(x) ? entry_of(x) : stacker.joined(by_row(x), 0);
  });
  return true;
}

/// GEMMs that share their right side are one GEMM with more rows.
std::optional<prim::Matmul> with_more_rows(prim::Matmul gemm, Stacker& stacker) {
  const int rows = gemm.a.dim() - 3;
  const std::optional<Tensor> out = Stacker::try_join(gemm.out, rows);
  if (!is_shared(gemm.b) || !out || (out->stride(-1) != 1 && out->size(-1) > 1)) return {};
  gemm.a = stacker.joined(gemm.a, rows);
  gemm.b = entry_of(gemm.b);
  gemm.out = *out;
  return gemm;
}

std::optional<Primitive> batched_gemm(prim::Matmul gemm, Stacker& stacker) {
  if (gemm.bias.defined()) {
    if (!is_shared(gemm.bias)) return {};
    gemm.bias = entry_of(gemm.bias);
  }
  if (std::optional<prim::Matmul> taller = with_more_rows(gemm, stacker)) return *taller;
  if (!gemm.bias.defined()) {
    prim::Matmul mirrored = gemm;
    mirrored.a = views::transposed(gemm.b);
    mirrored.b = views::transposed(gemm.a);
    mirrored.out = views::transposed(gemm.out);
    if (std::optional<prim::Matmul> taller = with_more_rows(mirrored, stacker)) return *taller;
  }
  if (gemm.a.size(-1) > kLongInnerSize) return {};
  if (gemm.out.dim() == 3) return gemm;
  for (Tensor* stack : {&gemm.a, &gemm.b, &gemm.out}) {
    const std::optional<Tensor> batch = Stacker::try_join(*stack, 0);
    if (!batch) return {};
    *stack = *batch;
  }
  return gemm;
}

std::optional<Primitive> batched_loss(prim::CrossEntropy loss, Stacker& stacker) {
  if (loss.weights.defined()) {
    if (!is_shared(loss.weights)) return {};
    loss.weights = entry_of(loss.weights);
  }
  for (Tensor* stack : {&loss.logits, &loss.losses, &loss.peaks, &loss.log_sums, &loss.spreads}) {
    if (!stack->defined()) continue;
    const std::optional<Tensor> rows = Stacker::try_join(*stack, 0);
    if (!rows || rows->stride(-1) != 1) return {};
    *stack = *rows;
  }
  loss.targets = stacker.joined(loss.targets, 0);
  if (!loss.targets.is_contiguous()) return {};
  return loss;
}

std::optional<Primitive> batched_gather(prim::Gather gather, Stacker& stacker) {
  const int dim = gather.lookup.dim;
  const std::optional<Tensor> out = Stacker::try_join(gather.out, dim);
  if (!is_shared(gather.source) || !out) {
    ++gather.lookup.dim;
    return gather;
  }
  gather.lookup.index = stacker.joined(gather.lookup.index, dim);
  return prim::Gather{entry_of(gather.source), gather.lookup, *out};
}

std::optional<Primitive> batched_work(Primitive& stacked, Stacker& stacker) {
  if (auto* gemm = std::get_if<prim::Matmul>(&stacked)) return batched_gemm(*gemm, stacker);
  if (auto* loss = std::get_if<prim::CrossEntropy>(&stacked)) return batched_loss(*loss, stacker);
  if (auto* gather = std::get_if<prim::Gather>(&stacked)) return batched_gather(*gather, stacker);
  if (join_rows(stacked, stacker)) return stacked;
  if (auto* map = std::get_if<prim::Map>(&stacked)) lift(*map);
  if (auto* reduce = std::get_if<prim::Reduce>(&stacked)) lift(*reduce, reduce->outputs[0].size(0));
  if (auto* each = std::get_if<prim::MapEach>(&stacked)) {
    for (prim::Map& map : each->maps) lift(map);
  }
  if (auto* passes = std::get_if<prim::RowPasses>(&stacked)) {
    for (prim::Reduce& reduce : passes->reductions) lift(reduce, passes->map.outputs[0].size(0));
    lift(passes->map);
  }
  return stacked;
}

}  // namespace

bool can_batch(const Primitive& primitive) {
  bool fits = true;
  for_each_tensor(const_cast<Primitive&>(primitive), [&](Tensor& x, Fields::Access /*access*/) {
    fits &= x.dim() < kMaxRank && x.numel() > 0;
  });
  const auto repeatable = [](const auto& work) { return is_repeatable(work.formula); };
  if (!fits) return false;
  if (const auto* map = std::get_if<prim::Map>(&primitive)) return repeatable(*map);
  if (const auto* reduce = std::get_if<prim::Reduce>(&primitive)) return repeatable(*reduce);
  if (const auto* each = std::get_if<prim::MapEach>(&primitive)) {
    return is_plain(*each) && std::ranges::all_of(each->maps, repeatable);
  }
  if (const auto* passes = std::get_if<prim::RowPasses>(&primitive))
    return passes->column_sums.empty() && repeatable(passes->map) &&
           std::ranges::all_of(passes->reductions, repeatable);
  return std::holds_alternative<prim::Matmul>(primitive) ||
         std::holds_alternative<prim::Gather>(primitive) ||
         std::holds_alternative<prim::CrossEntropy>(primitive);
}

std::optional<Primitive> batched(Primitive stacked, Stacker& stacker) {
  std::optional<Primitive> result = batched_work(stacked, stacker);
  if (result) result->origin = stacked.origin;
  return result;
}

Primitive summed(Primitive stacked, const Primitive& one, Stacker& stacker) {
  if (auto* gemm = std::get_if<prim::Matmul>(&stacked)) {
    const int columns = gemm->a.dim() - 2;
    gemm->a = stacker.joined(gemm->a, columns);
    gemm->b = stacker.joined(gemm->b, columns - 1);
    gemm->out = std::get<prim::Matmul>(one).out;
  } else if (auto* scatter = std::get_if<prim::Scatter>(&stacked)) {
    scatter->source = stacker.joined(scatter->source, scatter->lookup.dim);
    scatter->lookup.index = stacker.joined(scatter->lookup.index, scatter->lookup.dim);
    scatter->target = std::get<prim::Scatter>(one).target;
  } else {
    auto& reduce = std::get<prim::Reduce>(stacked);
    const Tensor& total = std::get<prim::Reduce>(one).outputs[0];
    // The steps may take turns in memory, as in a batch-first stack. Their order is all the same.
    if (rows_summed_by(std::get<prim::Reduce>(one)) != nullptr && total.dim() == 2) {
      const Tensor by_entry = views::transpose(reduce.formula.operands[0].tensor, 0, 1);
      if (const std::optional<Tensor> rows = Stacker::try_join(by_entry, 0))
        return prim::Reduce{reduce.reduction, value_of(*rows), rows->shape(), {total}};
    }
    if (!join_rows(stacked, stacker)) lift(reduce, reduce.outputs[0].size(0));
    reduce.outputs = {total.dim() < reduce.shape.size() ? views::unsqueeze(total, 0) : total};
  }
  return stacked;
}

}  // namespace mezzo::capturing

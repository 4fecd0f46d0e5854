#include <set>

#include "mezzo/capture/graph/joining.h"
#include "mezzo/capture/graph/passes.h"
#include "mezzo/core/views.h"

namespace mezzo::capturing {
namespace {

/// Each takes registers for as long as the kernel runs.
constexpr size_t kMostColumnSums = 3;

std::optional<prim::RowPasses> with_prologue(const prim::Map& prologue, prim::RowPasses rows) {
  std::optional<prim::Map> map = joined(prologue, rows.map);
  if (!map || map->outputs[0].shape() != rows.reductions[0].shape) return std::nullopt;
  rows.map = std::move(*map);
  for (std::vector<prim::Reduce>* passes : {&rows.reductions, &rows.column_sums}) {
    for (prim::Reduce& reduce : *passes) {
      std::optional<Formula> formula = reading_through(prologue, reduce.formula);
      if (!formula) return std::nullopt;
      reduce.formula = std::move(*formula);
    }
  }
  return rows;
}

/// Whether all that `formula` reads of the totals is each row's own.
bool reads_own_totals(const Formula& formula, const prim::RowPasses& rows) {
  for (const prim::Reduce& reduce : rows.column_sums) {
    for (const Tensor& sum : reduce.outputs) {
      const auto is_sum = [&](const Operand& read) {
        return read.tensor.defined() && read.tensor.storage() == sum.storage();
      };
      if (std::ranges::any_of(formula.operands, is_sum)) return false;
    }
  }
  for (const prim::Reduce& reduce : rows.reductions) {
    for (const Tensor& total : reduce.outputs) {
      const auto is_other_view = [&](const Operand& read) {
        return read.tensor.defined() && read.tensor.storage() == total.storage() &&
               !same_elements(read.tensor, total);
      };
      if (std::ranges::any_of(formula.operands, is_other_view)) return false;
    }
  }
  return true;
}

std::optional<prim::RowPasses> with_epilogue(prim::RowPasses rows, const prim::Map& epilogue) {
  std::optional<prim::Map> map = joined(rows.map, epilogue);
  if (!map || !reads_own_totals(epilogue.formula, rows)) return std::nullopt;
  rows.map = std::move(*map);
  return rows;
}

/// Takes in a sum, over all the rows, of one of the map's outputs: the gradient of a bias.
std::optional<prim::RowPasses> with_column_sum(prim::RowPasses rows, const prim::Reduce& sum) {
  const Shape& shape = rows.reductions[0].shape;
  const Shape& kept = rows.reductions[0].outputs[0].shape();
  Shape columns = shape;
  int dim = 0;
  for (; dim < shape.size() && kept[dim] == shape[dim]; ++dim) columns[dim] = 1;
  size_t sums = 1;
  for (const prim::Reduce& earlier : rows.column_sums) sums += earlier.outputs.size();
  const Tensor& result = sum.outputs[0];
  const Tensor* read = rows_summed_by(sum);
  if (read == nullptr || !read->is_contiguous() || !result.is_contiguous() ||
      sums > kMostColumnSums || columns.numel() * kept.numel() != shape.numel() ||
      sum.shape != Shape{kept.numel(), columns.numel()})
    return std::nullopt;

  const Tensor summed = views::reshape(*read, shape);
  const auto output = std::ranges::find_if(rows.map.outputs, [&](const Tensor& x) {
    return x.is_contiguous() && same_elements(views::reshape(x, shape), summed);
  });
  if (output == rows.map.outputs.end()) return std::nullopt;
  std::optional<Formula> formula =
      reading_through(rows.map, {&Program::identity(), sum.formula.compute, {*output}});
  if (!formula) return std::nullopt;
  rows.column_sums.push_back(
      {sum.reduction, std::move(*formula), shape, {views::reshape(result, columns)}});
  return rows;
}

/// The nearby primitives that write what `position` reads, or else that read what it writes.
std::set<size_t> neighbours(const StepGraph& graph, size_t position, bool earlier) {
  std::set<size_t> found;
  for (const Use& use : graph.uses(position)) {
    if (use.writes() == earlier) continue;
    const std::vector<size_t>& others =
        earlier ? graph.writers(use.buffer) : graph.readers(use.buffer);
    const size_t first = earlier ? position - std::min(position, kFarthest) : position + 1;
    const size_t end = earlier ? position : position + 1 + kFarthest;
    found.insert(std::ranges::lower_bound(others, first), std::ranges::lower_bound(others, end));
  }
  return found;
}

bool absorb_one(StepGraph& graph, size_t position) {
  const auto& rows = std::get<prim::RowPasses>(graph.primitives[position]);
  for (const bool earlier : {true, false}) {
    for (size_t other : neighbours(graph, position, earlier)) {
      const auto* map = std::get_if<prim::Map>(&graph.primitives[other]);
      const auto* sum = std::get_if<prim::Reduce>(&graph.primitives[other]);
      if (!graph.can_join(other, position)) continue;
      std::optional<prim::RowPasses> fused;
      if (map != nullptr) fused = earlier ? with_prologue(*map, rows) : with_epilogue(rows, *map);
      if (sum != nullptr && !earlier) fused = with_column_sum(rows, *sum);
      if (!fused) continue;
      graph.remove(other);
      graph.replace(position, *fused);
      fused->map = without_unread_outputs(graph, fused->map);
      graph.replace(position, std::move(*fused));
      return true;
    }
  }
  return false;
}

}  // namespace

void fuse_rows(StepGraph& graph) {
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    if (!std::holds_alternative<prim::RowPasses>(graph.primitives[position])) continue;
    while (absorb_one(graph, position)) {
    }
  }
}

}  // namespace mezzo::capturing

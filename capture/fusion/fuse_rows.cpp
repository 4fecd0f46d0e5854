#include <set>

#include "mezzo/capture/fusion/map_reduces.h"
#include "mezzo/capture/graph/joining.h"
#include "mezzo/capture/graph/passes.h"
#include "mezzo/core/views.h"

namespace mezzo::capturing {
namespace {

using prim::RowPasses;

/// Each takes registers for as long as the kernel runs.
constexpr size_t kMostColumnSums = 3, kMostReductions = 4;

/// Changes each formula that is evaluated before the map. False if `change` is.
bool for_each_reduction(RowPasses& rows, const std::function<bool(Formula&)>& change) {
  const auto apply = [&](prim::Reduce& reduce) { return change(reduce.formula); };
  return std::ranges::all_of(rows.reductions, apply) &&
         std::ranges::all_of(rows.column_sums, apply);
}

/// Lets the passes name each total just as its reduction does. False if they read any but each
/// row's own.
bool reads_own_totals(RowPasses& rows) {
  const auto rename = [&](Formula& formula) {
    bool is_own = true;
    for (Operand& read : formula.operands) {
      for (const std::vector<prim::Reduce>* passes : {&rows.reductions, &rows.column_sums}) {
        for (const prim::Reduce& reduce : *passes) {
          for (const Tensor& total : reduce.outputs) {
            if (!read.tensor.defined() || !overlap(read.tensor, total)) continue;
            is_own &= passes == &rows.reductions && read.is_tensor() &&
                      same_places(unexpanded(views::expand(read.tensor, reduce.shape)), total);
            read = total;
          }
        }
      }
    }
    return is_own;
  };
  return for_each_reduction(rows, rename) && rename(rows.map.formula);
}

/// Lets `formula` work out for itself what it reads of the map's outputs, element for element.
bool read_through(Formula& formula, const prim::Map& map) {
  const std::optional<Formula> through = reads_in_step(formula, map.outputs)
                                             ? reading_through(map, formula, map.outputs[0].shape())
                                             : std::nullopt;
  if (through) formula = *through;
  return through.has_value();
}

/// Whether it totals rows that lie along memory, and that a block of threads can hold.
bool totals_short_rows(const prim::Reduce& reduce) {
  constexpr int64_t kShortest = 32, kLongest = 8192;
  const Shape& shape = reduce.shape;
  const auto lies_along = [&](const Operand& x) {
    return !x.is_tensor() || x.tensor.dim() == 0 || x.tensor.size(-1) == 1 ||
           x.tensor.stride(-1) <= 1;
  };
  return shape.size() >= 2 && shape.back() >= kShortest && shape.back() <= kLongest &&
         shape.numel() > 0 && reduce.outputs[0].shape() == shape.with(shape.size() - 1, 1) &&
         std::ranges::all_of(reduce.formula.operands, lies_along);
}

std::optional<RowPasses> with_map(RowPasses rows, const prim::Map& map, bool is_earlier) {
  const std::optional<prim::Map> both = is_earlier ? joined(map, rows.map) : joined(rows.map, map);
  if (!both ||
      (is_earlier && !for_each_reduction(rows, [&](Formula& x) { return read_through(x, map); })))
    return {};
  rows.map = *both;
  return rows;
}

std::optional<RowPasses> with_reduction(RowPasses rows, prim::Reduce reduce, bool is_earlier) {
  if (reduce.formula.compute != rows.map.formula.compute || !is_floating(reduce.formula.compute) ||
      (reduce.reduction != prim::Reduction::kSum && reduce.reduction != prim::Reduction::kMax) ||
      (!is_earlier && !read_through(reduce.formula, rows.map)))
    return {};
  const Shape& shape = rows.map.outputs[0].shape();
  const Shape kept = (rows.reductions.empty() ? reduce : rows.reductions[0]).outputs[0].shape();
  if (reduce.outputs[0].shape() == kept) {
    // Later passes take a total from a register, where it has not been rounded.
    if (reduce.shape != shape || !totals_short_rows(reduce) ||
        rows.reductions.size() == kMostReductions ||
        reduce.outputs[0].dtype() != reduce.formula.compute)
      return {};
    rows.reductions.insert(is_earlier ? rows.reductions.begin() : rows.reductions.end(), reduce);
    return rows;
  }

  // Sums over all the rows, such as the gradients of a gain and a bias.
  Shape columns = shape;
  for (int d = 0; d < shape.size() && kept[d] == shape[d]; ++d) columns[d] = 1;
  size_t sums = reduce.outputs.size();
  for (const prim::Reduce& earlier : rows.column_sums) sums += earlier.outputs.size();
  const auto is_row = [&](const Tensor& x) { return x.shape() == columns && x.is_contiguous(); };
  if (reduce.reduction != prim::Reduction::kSum || reduce.scale != 1 || sums > kMostColumnSums ||
      columns.numel() * kept.numel() != shape.numel() ||
      !std::ranges::all_of(reduce.outputs, is_row))
    return {};
  rows.column_sums.push_back(std::move(reduce));
  return rows;
}

std::optional<RowPasses> with_neighbour(const RowPasses& rows, const Primitive& other,
                                        bool is_earlier) {
  const Shape& shape = rows.map.outputs[0].shape();
  std::optional<prim::MapReduce> work = as_joinable(other);
  if (work) work = reshaped(*work, {shape, contiguous_strides(shape)});
  if (!work || has_totals(*work) == !work->stored.empty()) return {};
  std::optional<RowPasses> both =
      has_totals(*work) ? with_reduction(rows, work->reduce, is_earlier)
                        : with_map(rows, {work->reduce.formula, work->stored}, is_earlier);
  return both && !both->reductions.empty() && reads_own_totals(*both) ? both : std::nullopt;
}

/// The nearby primitives that write what `position` reads or read what it writes, and the sums of
/// its large operands. The nearest come first, and the earlier before the later.
std::vector<size_t> neighbours(const StepGraph& graph, size_t position, int64_t elements) {
  std::set<size_t> found;
  for (const Use& use : graph.uses(position)) {
    const auto add = [&](const std::vector<size_t>& all, const auto& wanted) {
      for (auto other = std::ranges::lower_bound(all, position - std::min(position, kFarthest));
           other != all.end() && *other <= position + kFarthest; ++other) {
        if (*other != position && wanted(*other)) found.insert(*other);
      }
    };
    add(graph.writers(use.buffer), [&](size_t other) { return use.reads() && other < position; });
    add(graph.readers(use.buffer), [&](size_t other) {
      return use.writes()
                 ? other > position
                 : use.tensor.numel() == elements && graph.as<prim::Reduce>(other) != nullptr;
    });
  }
  std::vector<size_t> ordered(found.begin(), found.end());
  std::reverse(ordered.begin(), std::ranges::lower_bound(ordered, position));
  return ordered;
}

/// A norm that is spelt out divides each element by its row's deviation, where one division would
/// do. No square root is so small that its reciprocal overflows.
bool multiply_by_reciprocal_roots(Formula& formula) {
  const std::vector<Program::Instruction>& code = formula.program->code();
  formula =
      rewritten(formula, [&](int at, const std::vector<Expr>& earlier) -> std::optional<Expr> {
        const auto& [opcode, arguments, constant] = code[at];
        if (opcode != Opcode::kDiv || code[arguments[1]].opcode != Opcode::kSqrt ||
            code[arguments[0]].opcode == Opcode::kConstant)
          return {};
        return earlier[arguments[0]] * (1 / earlier[arguments[1]]);
      });
  return true;
}

/// A map is taken for passes that have no reduction yet.
bool absorb_one(StepGraph& graph, size_t position) {
  const auto* map = graph.as<prim::Map>(position);
  if (map == nullptr && graph.as<RowPasses>(position) == nullptr) return false;
  const RowPasses rows = map != nullptr ? RowPasses{{}, *map} : *graph.as<RowPasses>(position);
  for (const size_t other : neighbours(graph, position, rows.map.outputs[0].numel())) {
    const auto* seed = graph.as<prim::Reduce>(other);
    if (map != nullptr && (seed == nullptr ||
                           !std::ranges::binary_search(graph.readers(seed->outputs[0]), position) ||
                           other > position))
      continue;
    std::optional<RowPasses> fused =
        graph.can_join(other, position)
            ? with_neighbour(rows, graph.primitives[other], other < position)
            : std::nullopt;
    if (!fused) continue;
    for_each_reduction(*fused, multiply_by_reciprocal_roots);
    multiply_by_reciprocal_roots(fused->map.formula);
    graph.remove(other);
    graph.replace(position, *fused);
    fused->map = without_unread_outputs(graph, fused->map);
    graph.replace(position, std::move(*fused));
    return true;
  }
  return false;
}

}  // namespace

void fuse_rows(StepGraph& graph) {
  // From the last, so that a norm's final map gathers all the passes that lead to it.
  for (size_t position = graph.primitives.size(); position-- > 0;) {
    while (absorb_one(graph, position)) {
    }
  }
}

}  // namespace mezzo::capturing

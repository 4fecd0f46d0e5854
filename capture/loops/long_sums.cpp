#include "mezzo/capture/loops/long_sums.h"

#include "mezzo/capture/graph/joining.h"

namespace mezzo::capturing {
namespace {

const prim::Map* as_addition(const Primitive& primitive) {
  static const Program* const addition = sum_of(0.0, 0.0).program;
  const auto* map = std::get_if<prim::Map>(&primitive);
  if (map == nullptr || map->formula.program != addition) return nullptr;
  const Operands& operands = map->formula.operands;
  const auto is_term = [&](const Operand& x) {
    return x.is_tensor() && is_floating(x.tensor.dtype()) &&
           x.tensor.shape() == map->outputs[0].shape();
  };
  const bool fits = operands.size() == 2 && std::ranges::all_of(operands, is_term) &&
                    is_floating(map->outputs[0].dtype()) &&
                    operands[0].tensor.storage() != operands[1].tensor.storage();
  return fits ? map : nullptr;
}

const Tensor& output_at(const StepGraph& graph, size_t addition) {
  return std::get<prim::Map>(graph.primitives[addition]).outputs[0];
}

std::span<const size_t> before(const std::vector<size_t>& positions, size_t position) {
  return {positions.begin(), std::ranges::lower_bound(positions, position)};
}

/// Whether, of all that follows `since`, only the addition sees what `x` holds when it runs.
bool is_used_up(const StepGraph& graph, const Tensor& x, size_t since, size_t addition) {
  const size_t buffer = graph.buffer_of(x);
  const std::vector<size_t>& readers = graph.readers(buffer);
  if (*std::ranges::upper_bound(readers, since) != addition) return false;
  return same_elements(x, output_at(graph, addition)) ||
         (!graph.buffers[buffer].kept && readers.back() == addition);
}

/// Whether nothing writes `x` from `position` on.
bool is_final(const StepGraph& graph, const Tensor& x, size_t position) {
  const std::vector<size_t>& writers = graph.writers(graph.buffer_of(x));
  return writers.empty() || writers.back() < position;
}

LongSum::Term term_of(const StepGraph& graph, const Tensor& x, size_t addition) {
  const size_t buffer = graph.buffer_of(x);
  const std::span<const size_t> writers = before(graph.writers(buffer), addition);
  const bool lives_on = x.storage() == output_at(graph, addition).storage();
  // A maker may read the buffer too, as one that adds to it does.
  const bool is_private = !writers.empty() && (is_whole(x) || !lives_on) &&
                          is_used_up(graph, x, writers.back(), addition) &&
                          std::ranges::includes(writers, before(graph.readers(buffer), addition));
  return is_private ? LongSum::Term{x, {writers.begin(), writers.end()}} : LongSum::Term{x, {}};
}

}  // namespace

bool is_whole(const Tensor& x) {
  return x.layout().is_dense() && x.numel() * size_of(x.dtype()) == x.storage()->bytes();
}

Formula sum_of(const Operand& a, const Operand& b) { return formula(kAddition, a, b); }

std::vector<LongSum> find_long_sums(const StepGraph& graph, size_t least_terms) {
  std::vector<LongSum> sums;
  std::unordered_map<size_t, size_t> sum_by_last_addition;
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    const prim::Map* addition = as_addition(graph.primitives[position]);
    if (addition == nullptr) continue;
    const Operands& operands = addition->formula.operands;
    std::optional<size_t> continued;
    size_t added = 1;
    for (size_t side = 0; side < 2 && !continued; ++side) {
      const Tensor& x = operands[side].tensor;
      const std::span<const size_t> writers = before(graph.writers(graph.buffer_of(x)), position);
      if (writers.empty() || !sum_by_last_addition.contains(writers.back()) ||
          !same_elements(x, output_at(graph, writers.back())) ||
          !is_used_up(graph, x, writers.back(), position))
        continue;
      continued = sum_by_last_addition.extract(writers.back()).mapped();
      added = 1 - side;
    }
    if (!continued) {
      continued = sums.size();
      sums.push_back({{term_of(graph, operands[0].tensor, position)}, {}});
    }
    sums[*continued].terms.push_back(term_of(graph, operands[added].tensor, position));
    sums[*continued].additions.push_back(position);
    sum_by_last_addition[position] = *continued;
  }
  std::erase_if(sums, [&](const LongSum& sum) { return sum.terms.size() < least_terms; });
  return sums;
}

void drop_terms(StepGraph& graph, const LongSum& sum, const std::vector<bool>& dropped) {
  Tensor so_far = dropped[0] ? Tensor() : sum.terms[0].value;
  for (size_t i = 0; i < sum.additions.size(); ++i) {
    const size_t position = sum.additions[i];
    const Tensor output = output_at(graph, position);
    const Tensor term = dropped[i + 1] ? Tensor() : sum.terms[i + 1].value;
    const Tensor only = so_far.defined() ? so_far : term;
    if (so_far.defined() && term.defined()) {
      graph.replace(position, prim::Map{sum_of(so_far, term), {output}});
    } else if (!only.defined() || same_elements(only, output)) {
      graph.remove(position);
    } else if (i + 1 < sum.additions.size() && graph.is_whole_temporary(only) &&
               is_final(graph, only, position)) {
      // It keeps its value, so the next addition can read it where it is.
      graph.remove(position);
      so_far = only;
      continue;
    } else {
      graph.replace(position, prim::Map{value_of(only), {output}});
    }
    if (only.defined()) so_far = output;
  }
}

}  // namespace mezzo::capturing

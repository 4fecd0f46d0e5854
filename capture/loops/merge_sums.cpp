#include "mezzo/capture/graph/joining.h"
#include "mezzo/capture/graph/passes.h"
#include "mezzo/capture/loops/batched_forms.h"
#include "mezzo/capture/loops/long_sums.h"
#include "mezzo/core/views.h"

namespace mezzo::capturing {
namespace {

/// Terms of one sum that are made alike. `workers` are the makers that do the work; the others only
/// write zeros.
struct AlikeTerms {
  size_t sum;
  std::vector<size_t> workers;
  std::unordered_map<size_t, size_t> term_by_worker;
};

const prim::Map* as_copy(const Primitive& primitive) {
  const auto* map = std::get_if<prim::Map>(&primitive);
  return map != nullptr && map->formula.program == &Program::identity() ? map : nullptr;
}

bool is_zero_fill(const Primitive& primitive) {
  return as_copy(primitive) != nullptr && writes_zeros(*as_copy(primitive));
}

/// Whether the primitive fills its buffer with a sum, which more repeats would only lengthen.
bool is_dense_sum(const Primitive& primitive) {
  if (const auto* gemm = std::get_if<prim::Matmul>(&primitive)) {
    return !gemm->accumulate && !gemm->bias.defined() && is_whole(gemm->out) &&
           gemm->a.size(-1) <= kLongInnerSize && can_batch(primitive);
  }
  const auto* reduce = std::get_if<prim::Reduce>(&primitive);
  return reduce != nullptr && reduce->reduction == prim::Reduction::kSum &&
         reduce->outputs.size() == 1 && is_whole(reduce->outputs[0]) && can_batch(primitive);
}

/// Whether the primitive puts values into a part of a buffer of zeros.
bool is_sparse_sum(const Primitive& primitive) {
  if (const auto* scatter = std::get_if<prim::Scatter>(&primitive))
    return scatter->accumulate && scatter->source.numel() > 0 && scatter->source.dim() < kMaxRank;
  const prim::Map* copy = as_copy(primitive);
  return copy != nullptr && copy->formula.operands[0].is_tensor();
}

std::optional<size_t> worker_of(const StepGraph& graph, const LongSum::Term& term) {
  const std::vector<size_t>& makers = term.makers;
  if (makers.empty()) return {};
  const Primitive& first = graph.primitives[makers[0]];
  if (makers.size() == 1) return is_dense_sum(first) ? std::optional(makers[0]) : std::nullopt;
  // Zeros may follow too, as they do in an embedding's padding row.
  const bool is_sparse = makers.size() <= 3 && is_zero_fill(first) &&
                         is_whole(std::get<prim::Map>(first).outputs[0]) &&
                         is_sparse_sum(graph.primitives[makers[1]]) &&
                         (makers.size() == 2 || (is_zero_fill(graph.primitives[makers[2]]) &&
                                                 as_copy(graph.primitives[makers[1]]) == nullptr));
  return is_sparse ? std::optional(makers[1]) : std::nullopt;
}

/// Equal for terms that can be made together.
Structure kind_of(const StepGraph& graph, const LongSum::Term& term, size_t worker) {
  const Layout& view = term.value.layout();
  Structure kind(view.strides.begin(), view.strides.end());
  kind.push_back(view.offset);
  for (size_t maker : term.makers) {
    const Primitive& primitive = graph.primitives[maker];
    std::ranges::copy(structure_of(primitive), std::back_inserter(kind));
    if (maker == worker && as_copy(primitive) != nullptr) continue;
    for (const Use& use : graph.uses(maker)) {
      if (use.writes()) kind.push_back(use.tensor.layout().offset);
    }
  }
  // Which side was saved by the forward pass: mixing those would scatter each of them.
  if (const auto* gemm = std::get_if<prim::Matmul>(&graph.primitives[worker]))
    kind.push_back(static_cast<int64_t>(graph.buffer_of(gemm->a) < graph.buffer_of(gemm->b)));
  return kind;
}

/// Sharing a side, the GEMMs would need it copied once for each of them.
bool share_a_side(const StepGraph& graph, const AlikeTerms& group) {
  const auto* first = std::get_if<prim::Matmul>(&graph.primitives[group.workers.front()]);
  const auto* last = std::get_if<prim::Matmul>(&graph.primitives[group.workers.back()]);
  return first != nullptr && (same_elements(first->a, last->a) || same_elements(first->b, last->b));
}

std::vector<AlikeTerms> groups_of(const StepGraph& graph, const std::vector<LongSum>& sums) {
  std::vector<AlikeTerms> groups;
  for (size_t sum = 0; sum < sums.size(); ++sum) {
    std::map<Structure, size_t> group_by_kind;
    for (size_t i = 0; i < sums[sum].terms.size(); ++i) {
      const LongSum::Term& term = sums[sum].terms[i];
      const std::optional<size_t> worker = worker_of(graph, term);
      if (!worker) continue;
      const auto [entry, is_new] =
          group_by_kind.try_emplace(kind_of(graph, term, *worker), groups.size());
      if (is_new) groups.push_back({sum, {}, {}});
      groups[entry->second].workers.push_back(*worker);
      groups[entry->second].term_by_worker[*worker] = i;
    }
  }
  for (AlikeTerms& group : groups) {
    const size_t last = std::ranges::max(group.workers);
    std::erase_if(group.workers, [&](size_t worker) {
      return std::ranges::any_of(graph.uses(worker), [&](const Use& use) {
        const std::vector<size_t>& writers = graph.writers(use.buffer);
        const auto next = std::ranges::lower_bound(writers, worker);
        return !use.writes() && next != writers.end() && *next <= last;
      });
    });
  }
  std::erase_if(groups, [&](const AlikeTerms& group) {
    return group.workers.size() < kLeastRepeats || share_a_side(graph, group);
  });
  // GEMMs go first: their saved sides give the order of the forward pass to all the stacks.
  std::ranges::stable_partition(groups, [&](const AlikeTerms& group) {
    return std::holds_alternative<prim::Matmul>(graph.primitives[group.workers[0]]);
  });
  return groups;
}

/// The work that makes the sum of all the workers' terms, in the place of `last`'s.
std::vector<Primitive> joint_work(const StepGraph& graph, std::span<const size_t> workers,
                                  size_t last, Stacker& stacker) {
  const Primitive& one = graph.primitives[last];
  if (as_copy(one) == nullptr) {
    Primitive joint = summed(*stacker.stacked(workers), one, stacker);
    std::vector<Primitive> work = stacker.take_copies();
    work.push_back(std::move(joint));
    return work;
  }
  std::vector<Primitive> additions;
  for (size_t worker : workers) {
    const prim::Map& copy = *as_copy(graph.primitives[worker]);
    const Tensor part = as_copy(one)->outputs[0].alias(copy.outputs[0].layout());
    additions.emplace_back(prim::Map{sum_of(part, copy.formula.operands[0]), {part}});
  }
  return additions;
}

/// Whether the columns of a matrix from `first` on are its padding of zeros.
bool ends_in_zeros(const StepGraph& graph, const Tensor& matrix, int64_t first) {
  const Tensor margin = views::slice(matrix, 1, first, matrix.size(1) - first);
  const auto writes_margin = [&](size_t writer) {
    const auto* map = graph.as<prim::Map>(writer);
    return map == nullptr || map->outputs.size() > 1 || overlap(map->outputs[0], margin);
  };
  const auto fills_margin = [&](size_t writer) {
    return is_zero_fill(graph.primitives[writer]) &&
           same_places(graph.as<prim::Map>(writer)->outputs[0], margin);
  };
  const std::vector<size_t>& writers = graph.writers(matrix);
  return margin.numel() == 0 || (std::ranges::count_if(writers, writes_margin) == 1 &&
                                 std::ranges::any_of(writers, fills_margin));
}

/// A padded layer's gradient is summed in the corner of its first term, which would keep that term
/// apart from the others. Where the rest is known to be zeros, the term can be made elsewhere.
void free_first_term(StepGraph& graph, const LongSum& sum) {
  const Tensor& total = sum.terms[0].value;
  const size_t addition = sum.additions[0];
  const std::vector<size_t>& writers = graph.writers(total);
  if (is_whole(total) || total.layout().offset != 0 || writers.size() < 2 ||
      writers[1] != addition || graph.readers(total)[0] != addition)
    return;
  const size_t maker = writers[0];
  const auto* gemm = graph.as<prim::Matmul>(maker);
  const auto* reduce = graph.as<prim::Reduce>(maker);
  const Tensor* rows = reduce != nullptr ? rows_summed_by(*reduce) : nullptr;
  const bool is_padded =
      gemm != nullptr ? gemm->out.dim() == 2 && total.strides() == gemm->out.strides() &&
                            ends_in_zeros(graph, views::transposed(gemm->a), total.size(0)) &&
                            ends_in_zeros(graph, gemm->b, total.size(1))
                      : rows != nullptr && rows->dim() == 2 && total.strides() == Shape{1} &&
                            ends_in_zeros(graph, *rows, total.size(0));
  if (!is_padded || !is_dense_sum(graph.primitives[maker])) return;
  const Tensor whole = gemm != nullptr ? gemm->out : reduce->outputs[0],
               own = graph.temporary(whole.shape(), whole.dtype(), whole.device());
  for (const size_t user : {maker, addition}) {
    Primitive work = graph.primitives[user];
    for_each_tensor(work, [&](Tensor& x, Fields::Access access) {
      if (x.storage() == whole.storage() && (user == maker || access == Fields::Access::kRead))
        x = own.alias(x.layout());
    });
    graph.replace(user, std::move(work));
  }
  graph.insert_before(addition, prim::Map{value_of(0), {whole}});
}

}  // namespace

void merge_sums(StepGraph& graph) {
  for (const LongSum& sum : find_long_sums(graph, kLeastRepeats)) free_first_term(graph, sum);
  graph.close_gaps();
  const std::vector<LongSum> sums = find_long_sums(graph, kLeastRepeats);
  const std::vector<AlikeTerms> groups = groups_of(graph, sums);
  if (groups.empty()) return;

  rewrite_within_memory(graph, [&](StepGraph& trial, int64_t most_bytes) {
    Stacker stacker(trial, /*shared_output=*/true);
    std::map<size_t, std::vector<bool>> dropped;
    for (const AlikeTerms& group : groups) {
      std::vector<size_t> all = group.workers;
      stacker.sort(all);
      const size_t most = stacker.most_to_join(all, most_bytes);
      for (std::span<const size_t> rest = all; !rest.empty();) {
        const auto workers = rest.first(stacker.stackable(rest.first(std::min(most, rest.size()))));
        rest = rest.subspan(workers.size());
        if (workers.size() == 1) continue;
        const size_t last = std::ranges::max(workers);
        for (Primitive& work : joint_work(trial, workers, last, stacker))
          trial.insert_before(last, std::move(work));
        trial.remove(last);
        const LongSum& sum = sums[group.sum];
        dropped[group.sum].resize(sum.terms.size());
        for (size_t worker : workers) {
          if (worker == last) continue;
          const size_t term = group.term_by_worker.at(worker);
          dropped[group.sum][term] = true;
          for (size_t maker : sum.terms[term].makers) trial.remove(maker);
        }
      }
    }
    for (const auto& [sum, terms] : dropped) drop_terms(trial, sums[sum], terms);
    stacker.finish();
  });
}

}  // namespace mezzo::capturing

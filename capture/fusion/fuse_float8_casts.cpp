#include "mezzo/capture/fusion/map_reduces.h"
#include "mezzo/capture/graph/joining.h"
#include "mezzo/capture/graph/passes.h"
#include "mezzo/core/views.h"

namespace mezzo::capturing {
namespace {

using prim::Quantize;

/// The matrix that `work` casts, if it is still as an op dispatched it.
const Tensor* source_of(const Quantize* work) {
  const bool is_plain = work != nullptr && work->formula.program->code().size() == 1 &&
                        work->stored.empty() && work->casts.size() == 1;
  return is_plain ? &work->formula.operands[0].tensor : nullptr;
}

bool is_unread(const StepGraph& graph, const Tensor& x) {
  return !graph.is_kept(x) && graph.readers(x).empty();
}

/// Layers on one input share its cast, and so do the uses of one weight.
void share_casts(StepGraph& graph) {
  std::map<const Storage*, std::shared_ptr<Storage>> originals;
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    const auto* later = graph.as<Quantize>(position);
    const Tensor* source = source_of(later);
    if (source == nullptr || !later->column_sums.empty()) continue;
    const auto parts_of = [](const Quantize& work) {
      return std::array{work.casts[0].values, work.casts[0].transposed, work.casts[0].scale};
    };
    const auto serves_for = [&](const Tensor& first, const Tensor& again) {
      return !again.defined() || (first.defined() && first.dtype() == again.dtype() &&
                                  graph.maker_of(first) && graph.maker_of(again));
    };
    const auto is_same_cast = [&](size_t other) {
      const Tensor* own = other < position ? source_of(graph.as<Quantize>(other)) : nullptr;
      return own != nullptr && same_places(*own, *source) &&
             graph.lasts(*source, other, position) &&
             std::ranges::equal(parts_of(*graph.as<Quantize>(other)), parts_of(*later), serves_for);
    };
    const auto found = std::ranges::find_if(graph.readers(*source), is_same_cast);
    if (found == graph.readers(*source).end()) continue;
    const auto firsts = parts_of(*graph.as<Quantize>(*found)), agains = parts_of(*later);
    for (size_t i = 0; i < firsts.size(); ++i) {
      if (agains[i].defined()) originals[agains[i].storage().get()] = firsts[i].storage();
    }
    graph.remove(position);
  }
  if (originals.empty()) return;
  graph.change_tensors([&](Tensor& x) {
    if (const auto found = originals.find(x.storage().get()); found != originals.end())
      x = Tensor(found->second, x.dtype(), x.layout());
  });
}

/// A map as work over the elements of `x`, which it writes, with no cast yet.
std::optional<Quantize> as_quantize(const prim::Map& map, const Tensor& x) {
  const auto output = std::ranges::find(map.outputs, x.storage(), &Tensor::storage);
  if (map.formula.compute != kFloat32 || output->numel() != x.numel() ||
      x.layout().repeats_elements())
    return {};
  const std::optional<prim::MapReduce> work =
      reshaped(*as_joinable(map), output->layout(), x.layout());
  if (!work) return {};
  // The kernel may run twice, so it must find its operands unchanged.
  const auto suits = [&](const Operand& read) {
    if (!read.is_tensor()) return true;
    const Tensor& own = read.tensor;
    return (own.dim() == 0 || own.size(-1) == 1 || own.stride(-1) <= 1) &&
           std::ranges::count(map.outputs, own.storage(), &Tensor::storage) == 0;
  };
  const auto lies_by_rows = [](const Tensor& stored) { return stored.stride(1) == 1; };
  if (!std::ranges::all_of(work->reduce.formula.operands, suits) ||
      !std::ranges::all_of(work->stored, lies_by_rows))
    return {};
  return Quantize{work->reduce.formula, x.shape(), work->stored};
}

/// `maker`, doing the work of `cast` too, of a matrix that it stores if it `keeps_source`.
std::optional<Quantize> with_cast(Quantize maker, const Quantize& cast, bool keeps_source) {
  const Tensor& x = *source_of(&cast);
  const auto stored = std::ranges::find_if(maker.stored, [&](const Tensor& own) {
    return own.dtype() == x.dtype() && same_places(own, x);
  });
  if (stored == maker.stored.end() || maker.casts.size() == Quantize::kMostCasts ||
      (!maker.casts.empty() && maker.casts[0].dtype() != cast.casts[0].dtype()))
    return {};
  FormulaJoiner joiner(kFloat32);
  std::vector<Expr> results =
      results_of(maker.formula, [&](const Operand& read) { return joiner.input(read); });
  const int64_t index = stored - maker.stored.begin();
  const std::optional<Expr> value = as_stored(results[index], x.dtype(), kFloat32);
  if (!value) return {};
  results.insert(results.end() - std::ssize(maker.column_sums), *value);
  maker.casts.push_back(cast.casts[0]);
  for (const Tensor& sums : cast.column_sums) {
    results.push_back(*value);
    maker.column_sums.push_back(sums);
  }
  if (!keeps_source) {
    results.erase(results.begin() + index);
    maker.stored.erase(stored);
  }
  const std::optional<Formula> formula = joiner.finish(results);
  if (!formula) return {};
  maker.formula = *formula;
  return maker;
}

void move_into_map(StepGraph& graph, size_t position) {
  const Quantize cast = *graph.as<Quantize>(position);
  const Tensor* x = source_of(&cast);
  const std::optional<size_t> writer = x != nullptr ? graph.sole_writer(*x) : std::nullopt;
  if (!writer || *writer > position || !graph.can_join(position, *writer)) return;
  std::optional<Quantize> maker;
  if (const auto* map = graph.as<prim::Map>(*writer)) maker = as_quantize(*map, *x);
  if (const auto* other = graph.as<Quantize>(*writer)) maker = *other;
  const bool keeps_source = graph.is_kept(*x) || graph.readers(*x).size() > 1;
  if (const auto both = maker ? with_cast(*maker, cast, keeps_source) : std::nullopt) {
    graph.remove(position);
    graph.replace(*writer, *both);
  }
}

/// Work over one matrix that reads the same operand, as both gradients of a gated activation do.
void move_into_sibling(StepGraph& graph, size_t position) {
  const Quantize later = *graph.as<Quantize>(position);
  const auto is_shared = [&](size_t other, const Operand& read) {
    return read.is_tensor() && read.tensor.shape() == later.shape &&
           std::ranges::binary_search(graph.readers(read.tensor), other);
  };
  const auto reads_from = [&](size_t other) {
    return std::ranges::any_of(graph.uses(position), [&](const Use& use) {
      return std::ranges::binary_search(graph.writers(use.buffer), other);
    });
  };
  for (size_t other = position - std::min(position, kFarthest); other < position; ++other) {
    const auto* first = graph.as<Quantize>(other);
    if (first == nullptr || first->shape != later.shape ||
        first->casts.size() + later.casts.size() > Quantize::kMostCasts ||
        first->casts[0].dtype() != later.casts[0].dtype() ||
        std::ranges::none_of(later.formula.operands, std::bind_front(is_shared, other)) ||
        !graph.can_join(position, other) || reads_from(other))
      continue;
    FormulaJoiner joiner(kFloat32);
    const auto input = [&](const Operand& read) { return joiner.input(read); };
    std::vector<Expr> results = results_of(first->formula, input);
    const std::vector<Expr> more = results_of(later.formula, input);
    // Each kind of result goes after the first's own of that kind.
    Quantize both = *first;
    auto next = more.begin();
    int64_t end = 0;
    const auto append = [&](auto& own, const auto& added) {
      own.insert(own.end(), added.begin(), added.end());
      end += std::ssize(own);
      results.insert(results.begin() + end - std::ssize(added), next, next + std::ssize(added));
      next += std::ssize(added);
    };
    append(both.stored, later.stored);
    append(both.casts, later.casts);
    append(both.column_sums, later.column_sums);
    const std::optional<Formula> formula = joiner.finish(results);
    if (!formula) continue;
    both.formula = *formula;
    return graph.merge(position, other, std::move(both));
  }
}

/// Makes the work the epilogue of the last GEMM whose product it reads.
void move_into_gemm(StepGraph& graph, size_t position) {
  prim::ScaledRegion region{.epilogue = *graph.as<Quantize>(position)};
  Formula& formula = region.epilogue.formula;
  std::optional<size_t> anchor;
  for (const Operand& read : formula.operands) {
    const auto writer = read.is_tensor() ? graph.sole_writer(read.tensor) : std::nullopt;
    if (writer < position && writer > anchor && graph.as<prim::ScaledMatmul>(*writer) != nullptr)
      anchor = writer;
  }
  if (!anchor || position - *anchor > kFarthest || !graph.can_join(*anchor, position)) return;
  region.anchor = *graph.as<prim::ScaledMatmul>(*anchor);
  const Tensor& product = region.anchor.gemm.out;
  if (product.dtype() != kBFloat16 || product.shape() != region.epilogue.shape ||
      !reads_in_step(formula, {product}))
    return;
  FormulaJoiner joiner(kFloat32);
  Expr own_element = joiner.input(product);
  const std::optional<Formula> epilogue =
      joiner.finish(results_of(formula, [&](const Operand& read) {
        return read.is_tensor() && same_places(read.tensor, product) ? own_element
                                                                     : joiner.input(read);
      }));
  if (!epilogue || !epilogue->program->reads(0)) return;
  formula = *epilogue;
  region.keeps_product = graph.is_kept(product) || graph.readers(product).size() > 1;
  graph.merge(*anchor, position, std::move(region));
}

/// Such as the transposes of a checkpointed function's first run.
void drop_unread_layouts(StepGraph& graph, size_t position) {
  Quantize work = *graph.as<Quantize>(position);
  auto& [values, transposed, scale] = work.casts[0];
  if (!values.defined() || !transposed.defined()) return;
  Tensor& unread = is_unread(graph, transposed) ? transposed : values;
  if (!is_unread(graph, unread)) return;
  unread = {};
  graph.replace(position, std::move(work));
}

/// A weight's cast is so short that its launches take half its time, so alike ones go together.
void batch_weights(StepGraph& graph, size_t first) {
  constexpr size_t kMostWeights = 16;
  Quantize batch = *graph.as<Quantize>(first);
  const prim::Float8Matrix model = batch.casts[0];
  const auto is_alike_weight = [&](const Quantize* work) {
    const Tensor* source = source_of(work);
    return source != nullptr && graph.is_kept(*source) && work->column_sums.empty() &&
           work->shape == batch.shape && work->casts[0].dtype() == model.dtype();
  };
  if (!is_alike_weight(&batch)) return;
  std::vector<Expr> results{Expr::input(0)};
  for (size_t other = first + 1; other < graph.primitives.size() && results.size() < kMostWeights;
       ++other) {
    const auto* work = graph.as<Quantize>(other);
    if (!is_alike_weight(work) || !graph.can_join(other, first) ||
        !graph.lasts(*source_of(work), first, other))
      continue;
    results.push_back(Expr::input(static_cast<int>(results.size())));
    batch.formula.operands.emplace_back(*source_of(work));
    batch.casts.push_back(work->casts[0]);
    graph.remove(other);
  }
  if (results.size() == 1) return;
  batch.formula.program = &Program::compile(results);
  graph.replace(first, std::move(batch));
}

}  // namespace

void fuse_float8_casts(StepGraph& graph) {
  share_casts(graph);
  for (const auto change :
       {drop_unread_layouts, move_into_map, move_into_sibling, move_into_gemm, batch_weights}) {
    for (size_t position = 0; position < graph.primitives.size(); ++position) {
      if (graph.as<Quantize>(position) != nullptr) change(graph, position);
    }
  }
}

}  // namespace mezzo::capturing

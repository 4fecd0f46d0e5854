#include "mezzo/capture/graph/passes.h"
#include "mezzo/capture/loops/gathering.h"
#include "mezzo/capture/schedule/dependencies.h"
#include "mezzo/core/views.h"
#include "mezzo/lowering/thin_gemm.h"

namespace mezzo::capturing {
namespace {

/// One block reads an entry's keys and values. Beyond this many, the GEMMs spread better alone.
constexpr int64_t kMostElements = 1 << 16;

/// The passes over [rows, keys], if their rows and all their tensors can be seen so.
std::optional<prim::RowPasses> as_matrix(prim::RowPasses passes) {
  const Shape shape = passes.reductions[0].shape;
  const int64_t rows = passes.reductions[0].outputs[0].numel();
  if (!passes.column_sums.empty() || shape.numel() == 0) return {};
  const Shape matrix{rows, shape.numel() / rows};
  bool fits = true;
  const auto reshape = [&](Tensor& x) {
    const std::optional<Tensor> view = views::try_reshape(views::expand(x, shape), matrix);
    fits &= view.has_value();
    if (view) x = *view;
  };
  const auto reshape_pass = [&](auto& pass) {
    fits &= pass.formula.compute == kFloat32;
    for (Operand& operand : pass.formula.operands) {
      fits &= operand.is_tensor() || operand.kind == Operand::Kind::kScalar;
      if (operand.is_tensor()) reshape(operand.tensor);
    }
    for (Tensor& output : pass.outputs) reshape(output);
  };
  reshape_pass(passes.map);
  for (prim::Reduce& reduce : passes.reductions) {
    reshape_pass(reduce);
    reduce.shape = matrix;
    for (Tensor& total : reduce.outputs) {
      fits = fits && total.stride(1) == 0;
      if (fits) total = views::slice(total, 1, 0, 1);
    }
  }
  return fits ? std::optional(std::move(passes)) : std::nullopt;
}

bool is_same_matrix(const Tensor& a, const Tensor& b) {
  return a.storage() == b.storage() && a.dtype() == b.dtype() && a.shape() == b.shape() &&
         a.layout().offset == b.layout().offset && a.is_contiguous() && b.is_contiguous();
}

std::optional<ThinGemm> thin_gemm_at(const StepGraph& graph, size_t position, bool dots) {
  const auto* gemm = std::get_if<prim::Matmul>(&graph.primitives[position]);
  std::optional<ThinGemm> thin = gemm != nullptr ? ThinGemm::of(*gemm) : std::nullopt;
  const bool fits = thin && thin->takes_dots() == dots && thin->matrix.dtype() != kFloat64 &&
                    thin->matrix.size(1) * thin->matrix.size(2) <= kMostElements;
  return fits ? thin : std::nullopt;
}

/// Blocks cannot wait for each other, so whatever one part writes, the passes may read only in the
/// same place, and the GEMMs not at all, but for the weights.
bool keeps_entries_apart(prim::SingleQueryAttention attention) {
  const ThinGemm score = *ThinGemm::of(attention.score), blend = *ThinGemm::of(attention.blend);
  Tensors written = attention.weigh.map.outputs;
  written.insert(written.end(), {score.out, blend.out});
  const auto clashes = [&](const Tensor& x) {
    return x.defined() &&
           std::ranges::any_of(written, [&](const Tensor& y) { return overlap(x, y); });
  };
  bool apart =
      std::ranges::none_of(Tensors{score.matrix, score.vector, blend.matrix, blend.bias}, clashes);
  for (size_t i = 0; i < written.size(); ++i) {
    for (size_t j = 0; j < i; ++j) apart &= !overlap(written[i], written[j]);
  }
  Primitive weigh = std::move(attention.weigh);
  for_each_tensor(weigh, [&](Tensor& x, Fields::Access access) {
    apart &= access != Fields::Access::kRead || is_same_matrix(x, score.out) || !clashes(x);
  });
  return apart;
}

std::optional<prim::SingleQueryAttention> fused(const StepGraph& graph, const Group& parts) {
  const auto* passes = std::get_if<prim::RowPasses>(&graph.primitives[parts[1]]);
  const std::optional<ThinGemm> score = thin_gemm_at(graph, parts[0], /*dots=*/true),
                                blend = thin_gemm_at(graph, parts[2], /*dots=*/false);
  if (passes == nullptr || !score || !blend || score->bias.defined() || score->accumulate ||
      score->out.size(1) > prim::SingleQueryAttention::kMostKeys)
    return {};
  const std::optional<prim::RowPasses> weigh = as_matrix(*passes);
  const auto is_weights = [&](const Tensor& x) { return is_same_matrix(x, blend->vector); };
  if (!weigh || blend->vector.shape() != score->out.shape() ||
      std::ranges::none_of(weigh->map.outputs, is_weights))
    return {};
  prim::SingleQueryAttention attention{std::get<prim::Matmul>(graph.primitives[parts[0]]), *weigh,
                                       std::get<prim::Matmul>(graph.primitives[parts[2]])};
  return keeps_entries_apart(attention) ? std::optional(std::move(attention)) : std::nullopt;
}

}  // namespace

void fuse_single_queries(StepGraph& graph) {
  const Dependencies dependencies = dependencies_of(graph);
  std::vector<Group> groups;
  std::vector<bool> is_taken(graph.primitives.size());
  for (size_t blend = 0; blend < graph.primitives.size(); ++blend) {
    if (!thin_gemm_at(graph, blend, /*dots=*/false)) continue;
    for (size_t weigh : dependencies[blend]) {
      for (size_t score : dependencies[weigh]) {
        const Group parts{score, weigh, blend};
        if (is_taken[score] || is_taken[weigh] || is_taken[blend] || !fused(graph, parts)) continue;
        for (size_t part : parts) is_taken[part] = true;
        groups.push_back(parts);
      }
    }
  }
  for (const Group& parts : bring_together(graph, groups)) {
    graph.replace(parts[0], *fused(graph, parts));
    graph.remove(parts[1]);
    graph.remove(parts[2]);
  }
}

}  // namespace mezzo::capturing

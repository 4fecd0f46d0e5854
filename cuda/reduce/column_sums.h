#pragma once

#include "mezzo/core/views.h"
#include "mezzo/cuda/primitives.h"

namespace mezzo::cuda {

/// Sums along the first dimension. The parts may be larger than `total`, which takes their corner.
inline void add_up_parts(Launcher& gpu, const Tensor& parts, const Tensor& total) {
  const Tensor output = views::unsqueeze(total, 0);
  const Shape shape = output.shape().with(0, parts.size(0));
  run(gpu,
      prim::Reduce{prim::Reduction::kSum, value_of(views::corner(parts, shape)), shape, {output}});
}

/// Adds up what each block has summed: `partials` is [sums, blocks, columns].
inline void finish_column_sums(Launcher& gpu, const Tensor& partials,
                               std::span<const Tensor> sums) {
  // As in cuda/reduce/column_sums.cuh.
  constexpr size_t kMostSums = 4;
  constexpr int kWidth = 16, kThreads = 512;
  const auto is_plain = [](const Tensor& x) { return x.dtype() == kFloat32 && x.is_contiguous(); };
  if (is_plain(partials) && sums.size() <= kMostSums && std::ranges::all_of(sums, is_plain)) {
    Arguments arguments;
    arguments.add(partials, partials.size(1), partials.size(2));
    for (size_t i = 0; i < kMostSums; ++i) arguments.add(i < sums.size() ? sums[i] : Tensor());
    const auto source = [&] {
      return KernelSource{include("column_sums.cuh"),
                          concat("finish_column_sums<", kWidth, ", ", kThreads, '>')};
    };
    return gpu.launch(KernelKey("finish_column_sums"), source,
                      {ceil_div(partials.size(2), kWidth), kThreads, std::ssize(sums)}, arguments);
  }
  prim::Reduce reduce{.formula = {.compute = partials.dtype()},
                      .shape = {partials.size(1), partials.size(2)}};
  std::vector<Expr> results;
  for (int i = 0; i < std::ssize(sums); ++i) {
    results.push_back(Expr::input(i));
    reduce.formula.operands.emplace_back(views::select(partials, 0, i));
    reduce.outputs.push_back(views::reshape(sums[i], {1, partials.size(2)}));
  }
  reduce.formula.program = &Program::compile(results);
  run(gpu, reduce);
}

}  // namespace mezzo::cuda

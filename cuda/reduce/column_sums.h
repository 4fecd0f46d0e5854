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

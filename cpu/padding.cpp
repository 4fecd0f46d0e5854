#include "mezzo/core/views.h"
#include "mezzo/cpu/primitives.h"

namespace mezzo::cpu {
namespace {

/// A run of `outer` along one dimension, and the entries of `inner` that fill it: from `source` on,
/// in steps of 1, 0 or -1.
struct PadRun {
  int64_t start, length, source, step;
};

std::array<PadRun, 3> runs_along(const prim::Pad& pad, int dim) {
  const int64_t size = pad.inner.size(dim), before = pad.before[dim], end = pad.outer.size(dim);
  std::array<PadRun, 3> runs = {
      {{before, size, 0, 1}, {0, before, 0, 0}, {before + size, end - before - size, size - 1, 0}}};
  if (pad.mode != prim::Pad::Mode::kReplicate) {
    const bool reflects = pad.mode == prim::Pad::Mode::kReflect;
    runs[1].source = reflects ? before : size - before;
    runs[2].source = reflects ? size - 2 : 0;
    runs[1].step = runs[2].step = reflects ? -1 : 1;
  }
  for (PadRun& run : runs) {
    const int64_t start = std::max<int64_t>(run.start, 0);
    run = {start, std::min(run.start + run.length, end) - start,
           run.source + (start - run.start) * run.step, run.step};
  }
  return runs;
}

/// Calls visit(block of `outer`, what fills it) for each combination of runs. Where one entry fills
/// a run, the second has size 1.
void for_each_block(const prim::Pad& pad, const Tensor& outer, const Tensor& inner,
                    const std::function<void(const Tensor&, const Tensor&)>& visit, int dim = 0) {
  if (dim == inner.dim()) return visit(outer, inner);
  for (const auto& [start, length, source, step] : runs_along(pad, dim)) {
    if (length <= 0) continue;
    const Tensor part =
        views::slice(inner, dim, step < 0 ? source - length + 1 : source, step == 0 ? 1 : length);
    for_each_block(pad, views::slice(outer, dim, start, length),
                   step < 0 ? views::flip(part, dim) : part, visit, dim + 1);
  }
}

}  // namespace

void run(const prim::Pad& pad) {
  if (!pad.backward) {
    return for_each_block(pad, pad.outer, pad.inner, [](const Tensor& block, const Tensor& source) {
      run(prim::Map{value_of(source), {block}});
    });
  }
  const DType wide = compute_type(pad.inner.dtype());
  const Tensor sums = wide == pad.inner.dtype() ? pad.inner : empty_like(pad.inner, wide);
  run(prim::Map{value_of(0), {sums}});
  for_each_block(pad, pad.outer, sums, [](const Tensor& block, const Tensor& target) {
    Tensor term = block;
    if (block.shape() != target.shape()) {
      term = empty_like(target);
      run(prim::Reduce{prim::Reduction::kSum, value_of(block), block.shape(), {term}});
    }
    run(prim::Map{formula([](Expr a, Expr b) { return a + b; }, target, term), {target}});
  });
  if (!sums.is(pad.inner)) run(prim::Map{value_of(sums), {pad.inner}});
}

}  // namespace mezzo::cpu

#include "mezzo/cuda/index/ordered_scatter.h"

#include "mezzo/cuda/jit/loop_arguments.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/primitives.h"

namespace mezzo::cuda {

void scatter_in_order(Launcher& gpu, const prim::Scatter& scatter) {
  const auto& [target, lookup, source, accumulate] = scatter;
  const Shape& shape = lookup.index.shape();
  if (shape.numel() == 0) return;
  // Along a column, as in an embedding's row, the index stays the same and no two writes meet.
  const Loop all{shape,
                 {target.strides().with(lookup.dim, 0), lookup.index.strides(), source.strides()}};
  Loop entries{{1}, {{0}, {0}, {0}}};
  Shape column_dims;
  for (int d = 0; d < shape.size(); ++d) {
    if (shape[d] == 1) continue;
    if (all.strides[0][d] != 0 && all.strides[1][d] == 0) {
      column_dims.push_back(d);
      continue;
    }
    if (entries.shape.numel() == 1) entries = {{}, {{}, {}, {}}};
    entries.shape.push_back(shape[d]);
    for (size_t slot = 0; slot < all.strides.size(); ++slot)
      entries.strides[slot].push_back(all.strides[slot][d]);
  }
  const Loop columns = simplify(all, column_dims, 2);

  const int64_t count = entries.shape.numel(), size = target.size(lookup.dim);
  const auto row = [&] { return empty({1, count}, kInt64, target.device()); };
  const prim::Sort sort{row(), false, row(), row()};
  Arguments arguments;
  arguments.add(count, columns.shape.numel(), size, target.stride(lookup.dim),
                lookup.allow_negative ? -size : 0, lookup.op, gpu.fault_log(), sort.source,
                sort.values, sort.positions);
  for (const Loop* loop : {&std::as_const(entries), &columns}) {
    add_sizes(arguments, *loop, 1);
    add_slot(arguments, target, loop->strides[0], kInt64);
    add_slot(arguments, lookup.index, loop->strides[1], kInt64);
    add_slot(arguments, source, loop->strides[2], kInt64);
  }
  const auto launch = [&](const char* kernel, int64_t threads) {
    const KernelKey key(kernel, target.dtype(), lookup.index.dtype(), source.dtype(), accumulate,
                        entries.rank(), columns.rank());
    const auto code = [&] {
      return KernelSource{
          include("ordered_scatter.cuh"),
          concat(kernel, "<OrderedScatter<", source_type(target.dtype()), ", ",
                 source_type(lookup.index.dtype()), ", ", source_type(source.dtype()), ", ",
                 accumulate, ", ", entries.rank(), ", ", columns.rank(), ">>")};
    };
    gpu.launch(key, code, {blocks_for(threads)}, arguments);
  };
  launch("find_destinations", count);
  run(gpu, sort);
  launch("write_runs", shape.numel());
}

}  // namespace mezzo::cuda

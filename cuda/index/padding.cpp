#include "mezzo/cuda/jit/loop_arguments.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/primitives.h"

namespace mezzo::cuda {

void run(Launcher& gpu, const prim::Pad& pad) {
  const Tensor &read = pad.backward ? pad.outer : pad.inner,
               &written = pad.backward ? pad.inner : pad.outer;
  if (written.numel() == 0) return;
  const auto is_padded = [&](int64_t d) {
    return pad.before[d] != 0 || read.size(d) != written.size(d);
  };
  Shape dims;
  for (int d = 0; d < written.dim(); ++d) {
    if (written.size(d) > 1 || is_padded(d)) dims.push_back(d);
  }
  std::ranges::stable_sort(dims, std::greater(), [&](int64_t d) { return written.stride(d); });

  // The rows that a thread takes together must not be its neighbours' in memory.
  const int64_t rows_together = size_of(written.dtype()) <= 2 ? 8 : 4;
  int row = -1;
  for (int i = 0; i + 1 < dims.size(); ++i) {
    if (!is_padded(dims[i]) && (row < 0 || written.size(dims[i]) > written.size(dims[row])))
      row = i;
  }
  Loop loop{{1}, {{0}, {0}}};
  if (row >= 0) {
    loop = {{written.size(dims[row])}, {{read.stride(dims[row])}, {written.stride(dims[row])}}};
    dims.erase(row);
  }
  const int64_t rows = std::exchange(loop.shape[0], ceil_div(loop.shape[0], rows_together));
  Arguments margins = Arguments().add(0, 0, 0);
  unsigned padded = 0;
  for (const int64_t d : dims) {
    if (is_padded(d)) padded |= 1U << loop.rank();
    margins.add(pad.before[d], pad.inner.size(d), pad.outer.size(d));
    loop.shape.push_back(written.size(d));
    loop.strides[0].push_back(read.stride(d));
    loop.strides[1].push_back(written.stride(d));
  }

  // A reflection may lie twice as far out as the last element, and then a margin further.
  const int64_t reach = 3 * std::max({read.layout().span(), written.layout().span(), read.numel()});
  const bool wide = needs_wide_index({{reach}});
  const DType dtype = written.dtype();
  const auto source = [&] {
    return KernelSource{
        include("padding.cuh"),
        concat("pad<", source_type(dtype), ", ", source_type(compute_type(dtype)), ", ",
               index_type(wide), ", ", static_cast<int>(pad.mode), ", ", loop.rank(), ", ", padded,
               ", ", rows_together, ", ", pad.backward, '>')};
  };
  Arguments arguments;
  add_sizes(arguments.add(loop.shape.numel(), rows, margins), loop, 1);
  add_slot(arguments, read, loop.strides[0], kInt64);
  add_slot(arguments, written, loop.strides[1], kInt64);
  gpu.launch(KernelKey("pad", dtype, wide, pad.mode, loop.rank(), padded, pad.backward), source,
             {blocks_for(loop.shape.numel())}, arguments);
}

}  // namespace mezzo::cuda

#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/primitives.h"

namespace mezzo::cuda {
namespace {

/// The most elements that a block sorts in shared memory.
constexpr int64_t kLargestTile = 2048;
/// The most elements that a block scans; a longer line is shared among blocks.
constexpr int64_t kSegment = 4096;

}  // namespace

void run(Launcher& gpu, const prim::Sort& sort) {
  if (sort.source.numel() == 0) return;
  const int64_t rows = sort.source.size(0), length = sort.source.size(1);
  const DType dtype = sort.source.dtype();
  const auto launch = [&](const char* kernel, Grid grid, const Arguments& arguments) {
    const auto source = [&] {
      return KernelSource{include("sort.cuh"), concat(kernel, '<', source_type(dtype), ", ",
                                                      source_type(compute_type(dtype)), '>')};
    };
    gpu.launch(KernelKey(kernel, dtype), source, grid, arguments);
  };

  const int64_t tile = std::min(power_of_two_from(length), kLargestTile);
  const auto merges = static_cast<int>(std::bit_width<uint64_t>(ceil_div(length, tile) - 1));
  // Each merge reads one pair of buffers and writes the other, and the last writes the outputs.
  std::pair current(sort.values, sort.positions), other = current;
  if (merges > 0) other = {empty_like(sort.values), empty_like(sort.positions)};
  if (merges % 2 == 1) std::swap(current, other);

  launch("sort_tiles",
         {rows * ceil_div(length, tile), static_cast<int>(std::clamp<int64_t>(tile / 2, 32, 512))},
         Arguments().add(rows, length, tile, sort.descending, sort.source, Tensor(), current.first,
                         current.second));
  for (int64_t sorted = tile; sorted < length; sorted *= 2) {
    launch("merge_runs", {blocks_for(rows * length)},
           Arguments().add(rows, length, sorted, sort.descending, current.first, current.second,
                           other.first, other.second));
    std::swap(current, other);
  }
}

void run(Launcher& gpu, const prim::Scan& scan) {
  if (scan.source.numel() == 0) return;
  const int64_t length = scan.source.size(1), inner = scan.source.size(2),
                lines = scan.source.size(0) * inner;
  const DType from = scan.source.dtype(), to = scan.out.dtype(), compute = compute_type(to);
  const auto launch = [&](const char* kernel, int64_t blocks, const Tensor& out,
                          const Tensor& totals) {
    const auto source = [&] {
      return KernelSource{include("scan.cuh"),
                          concat(kernel, '<', source_type(from), ", ", source_type(to), ", ",
                                 source_type(compute), ", ", std::boolalpha, scan.multiplies, '>')};
    };
    gpu.launch(KernelKey(kernel, from, to, scan.multiplies), source, {blocks},
               Arguments().add(lines, length, inner, kSegment, scan.source, out, totals));
  };

  // A thread for each line suits short lines, and lines that lie side by side and fill the GPU.
  if (length <= 32 || (inner >= 32 && blocks_for(lines) * 8 >= gpu.multiprocessors())) {
    launch("scan_lines", blocks_for(lines), scan.out, {});
    return;
  }
  const int64_t segments = ceil_div(length, kSegment);
  Tensor running;
  if (segments > 1) {
    const Tensor totals = empty({lines, segments, 1}, compute, scan.out.device());
    running = empty_like(totals);
    launch("scan_segments", lines * segments, {}, totals);
    run(gpu, prim::Scan{totals, scan.multiplies, running});
  }
  launch("scan_segments", lines * segments, scan.out, running);
}

}  // namespace mezzo::cuda

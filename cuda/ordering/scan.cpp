#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/primitives.h"

namespace mezzo::cuda {
namespace {

constexpr int64_t kScanBlock = 256, kScanItems = 8;

/// How many threads walk a line together.
int64_t scan_team(int64_t lines, int64_t length, int64_t inner, int64_t full_gpu) {
  // Lines that lie side by side are read in whole sectors by neighbouring threads.
  constexpr int64_t kSideBySide = 8, kShortLine = 4, kSmallTeam = 8, kLongLine = 1024;
  const bool is_starved = lines < kScanBlock && length > kLongLine;
  if (length <= kShortLine || (inner >= kSideBySide && !is_starved)) return 1;
  if (length <= kSmallTeam * kScanItems) return kSmallTeam;
  return length > kLongLine && lines * kWarp < full_gpu ? kScanBlock : kWarp;
}

}  // namespace

void run(Launcher& gpu, const prim::Scan& scan) {
  if (scan.source.numel() == 0) return;
  const int64_t length = scan.source.size(1), inner = scan.source.size(2),
                lines = scan.source.size(0) * inner;
  const int64_t full_gpu = gpu.multiprocessors() * int64_t{1024};
  const int64_t team = scan_team(lines, length, inner, full_gpu);
  const int64_t items = team == 1 ? 2 * kScanItems : kScanItems;

  // Segments cost a second pass over the source, so lines are cut only where they leave most of
  // the GPU idle. Each team then adds up the totals before its own.
  constexpr int64_t kLeastSteps = 8, kMostTotalsEach = 64;
  const int64_t steps = ceil_div(length, team * items);
  const int64_t wanted = steps > kLeastSteps && 4 * lines * team < full_gpu
                             ? std::min(2 * full_gpu / (lines * team), kMostTotalsEach * team)
                             : 1;
  const int64_t segment = ceil_div(steps, wanted) * team * items,
                segments = ceil_div(length, segment);

  const DType from = scan.source.dtype(), to = scan.out.dtype(), compute = compute_type(to);
  const auto source = [&] {
    return KernelSource{
        include("scan.cuh"),
        concat("scan<", source_type(from), ", ", source_type(to), ", ", source_type(compute), ", ",
               std::boolalpha, scan.multiplies, ", ", team, ", ", items, '>')};
  };
  const Tensor totals =
      segments > 1 ? empty({lines * segments}, compute, scan.out.device()) : Tensor();
  const auto launch = [&](const Tensor& out) {
    gpu.launch(KernelKey("scan", from, to, scan.multiplies, team), source,
               {ceil_div(lines * segments * team, kScanBlock), kScanBlock},
               Arguments().add(lines * segments, length, inner, segment, segments, scan.reverse,
                               scan.source, out, totals));
  };
  if (segments > 1) launch({});
  launch(scan.out);
}

}  // namespace mezzo::cuda

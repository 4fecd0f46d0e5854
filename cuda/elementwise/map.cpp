#include <limits>
#include <map>

#include "mezzo/cuda/elementwise/tiles.h"
#include "mezzo/cuda/jit/formula_kernel.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/primitives.h"

namespace mezzo::cuda {
namespace {

constexpr int kMapThreads = 256, kThreadsPerMultiprocessor = 2048;

/// Drivers since CUDA 12.1 take 32,764 bytes of kernel parameters.
constexpr size_t kMostArgumentWords = 4000;

/// Enough work that a launch of its own costs little beside it.
constexpr int64_t kLeastChunksAlone = 1 << 20;

int64_t chunks_of(const FormulaKernel& kernel) {
  return count_chunks(kernel.loop().shape, kernel.lanes());
}

/// A chunk of a list's map is stored in one access. Where a 16-bit copy widened the chunks of an
/// optimizer's update, each of its float32 stores would fill only halves of sectors.
FormulaKernel kernel_in_list(const prim::Map& map) {
  FormulaLimits limits;
  for (const Tensor& x : map.outputs)
    limits.most_lanes = std::min<int>(limits.most_lanes, kWidestAccess / size_of(x.dtype()));
  return {map.outputs.size(), map.formula, map.outputs, plan_loop(map), limits};
}

/// Spreads a block's search for its map over more work, unless one chunk is enough of that. Where
/// the GPU stays full all the same, fewer blocks also leave the last one less of a total to add up.
int64_t chunks_per_thread(const Launcher& gpu, const prim::MapEach& each,
                          const FormulaKernel& kernel, int64_t all_chunks) {
  constexpr int64_t kFew = 4, kMany = 16, kEnoughBytes = 64;
  if (each.total.defined())
    return all_chunks >= kMany * kThreadsPerMultiprocessor * gpu.multiprocessors() ? kMany : kFew;
  const uint64_t fixed = kernel.fixed_along(0, kernel.loop().rank());
  return kernel.bytes_of_chunk(fixed) >= kEnoughBytes ? 1 : kFew;
}

int64_t blocks_of(const FormulaKernel& kernel, int64_t per_thread) {
  return ceil_div(chunks_of(kernel), kMapThreads * per_thread);
}

Arguments map_arguments(const FormulaKernel& kernel) {
  Arguments arguments;
  kernel.add_to(arguments.add(chunks_of(kernel)));
  return arguments;
}

/// Launches maps that share a kernel, and adds their blocks to `all_blocks`. With a total, each
/// block has an entry in `partials`.
void launch_group(Launcher& gpu, std::span<const FormulaKernel> kernels, const prim::MapEach& each,
                  int64_t per_thread, const Tensor& partials, int64_t& all_blocks) {
  const size_t words_each = map_arguments(kernels[0]).size() + 1;
  const size_t capacity = std::min<size_t>(kernels.size() <= 8 ? 8 : 64,
                                           std::bit_floor(kMostArgumentWords / words_each));
  const bool total = each.total.defined();
  KernelKey key("map_each", capacity, per_thread, total, total ? each.total.dtype() : kBool);
  kernels[0].add_to(key);
  const auto source = [&] {
    return KernelSource{include("map.cuh") + kernels[0].source(),
                        concat("map_each<Formula, ", capacity, ", ", per_thread, ", ",
                               total ? source_type(each.total.dtype()) : "void", '>')};
  };

  for (size_t first = 0; first < kernels.size(); first += capacity) {
    Arguments arguments, maps;
    arguments.add(each.first_flag(), each.unless, partials, all_blocks,
                  total ? partials.numel() : 0, total ? gpu.counters() : nullptr, each.total);
    const size_t header_words = arguments.size();
    int64_t blocks = 0;
    for (size_t i = first; i < first + capacity; ++i) {
      arguments.add(i < kernels.size() ? blocks : std::numeric_limits<int64_t>::max());
      if (i >= kernels.size()) continue;
      maps.add(map_arguments(kernels[i]));
      blocks += blocks_of(kernels[i], per_thread);
    }
    arguments.add(maps).resize(header_words + capacity * words_each);
    gpu.launch(key, source, {blocks, kMapThreads}, arguments);
    all_blocks += blocks;
  }
}

/// Launches a large map with several rows for each thread. False if its loop does not suit that.
bool launch_rows(Launcher& gpu, const FormulaKernel& kernel) {
  constexpr int kBytesTogether = 128;
  const int most_together = kernel.lanes() == 1 ? 8 : 4;
  const Shape& shape = kernel.loop().shape;
  const int row = shape.size() - 2;
  if (row < 0 || chunks_of(kernel) < int64_t{2} * kThreadsPerMultiprocessor * gpu.multiprocessors())
    return false;
  const uint64_t fixed = kernel.fixed_along(row, row + 1);
  const int together = std::min(kernel.chunks_together(fixed, kBytesTogether), most_together);
  // A warp takes neighbouring rows, so that short ones still make long runs of memory.
  const int64_t tile = power_of_two_from(ceil_div(kWarp, ceil_div(shape.back(), kernel.lanes())));
  const int64_t covered = round_up(shape[row], tile * together);
  if (together == 1 || covered > shape[row] + shape[row] / 8) return false;

  KernelKey key("map_rows", kernel.is_whole(), fixed, together);
  kernel.add_to(key);
  const auto source = [&] {
    return KernelSource{
        include("map.cuh") + kernel.source(),
        concat("map_rows<Formula, ", kernel.is_whole(), ", ", fixed, "ULL, ", together, '>')};
  };
  const Loop threads{shape.with(row, covered / together)};
  const int64_t count = count_chunks(threads.shape, kernel.lanes());
  Arguments arguments;
  add_sizes(arguments.add(shape[row], tile, count), threads, kernel.lanes());
  kernel.add_slots_to(arguments);
  gpu.launch(key, source, {ceil_div(count, kMapThreads), kMapThreads}, arguments);
  return true;
}

void launch_map(Launcher& gpu, const FormulaKernel& kernel) {
  if (launch_rows(gpu, kernel)) return;
  KernelKey key("map", kernel.is_whole());
  kernel.add_to(key);
  const auto source = [&] {
    return KernelSource{include("map.cuh") + kernel.source(),
                        concat("map<Formula, ", kernel.is_whole(), '>')};
  };
  gpu.launch(key, source, {ceil_div(chunks_of(kernel), kMapThreads), kMapThreads},
             map_arguments(kernel));
}

/// One Philox call gives the noise of this many neighbours in row-major order.
constexpr int kNoiseGroup = 4;

/// In any other order each element would make a call of its own, which takes longer than moving it.
/// There, this gives a large loop an innermost dimension of such neighbours.
std::optional<Loop> in_noise_groups(const Formula& formula, const Loop& plan) {
  constexpr int64_t kLeastElements = 1 << 17;
  if (plan.rank() == 1 || plan.shape.numel() < kLeastElements) return std::nullopt;
  const auto noise = std::ranges::find(formula.operands, Operand::Kind::kRandom, &Operand::kind);
  if (noise == formula.operands.end()) return std::nullopt;
  const Shape& steps = plan.strides[noise - formula.operands.begin()];
  const int64_t dim = std::ranges::find(steps, 1) - steps.begin();
  if (dim + 1 >= plan.rank() || plan.shape[dim] % kNoiseGroup != 0) return std::nullopt;
  Loop loop = plan;
  loop.shape[dim] /= kNoiseGroup;
  loop.shape.push_back(kNoiseGroup);
  for (Shape& strides : loop.strides) {
    strides.push_back(strides[dim]);
    strides[dim] *= kNoiseGroup;
  }
  return loop;
}

}  // namespace

void run(Launcher& gpu, const prim::Map& map) {
  const FormulaKernel kernel(map.formula, map.outputs, plan_loop(map), true);
  if (run_in_tiles(gpu, kernel)) return;
  std::optional<Loop> grouped = in_noise_groups(map.formula, kernel.loop());
  if (!grouped) return launch_map(gpu, kernel);
  launch_map(gpu, FormulaKernel(map.outputs.size(), map.formula, map.outputs, std::move(*grouped),
                                {.least_lanes = kNoiseGroup}));
}

void run(Launcher& gpu, const prim::MapEach& each) {
  const bool is_plain = !each.first_flag().defined() && !each.total.defined();
  if (is_plain && run_interleaved(gpu, each.maps)) return;
  // Groups keep the order in which they were met, so that the total is summed in a fixed order.
  std::vector<std::vector<FormulaKernel>> groups;
  std::map<std::string, size_t> group_of_key;
  int64_t chunks = 0;
  for (const prim::Map& map : each.maps) {
    FormulaKernel kernel = kernel_in_list(map);
    if (chunks_of(kernel) == 0) continue;
    // A flat map loses nothing in a group, but a large one with rows has faster kernels.
    if (is_plain && kernel.loop().rank() > 1 && chunks_of(kernel) >= kLeastChunksAlone) {
      run(gpu, map);
      continue;
    }
    chunks += chunks_of(kernel);
    KernelKey key("");
    kernel.add_to(key);
    const auto [entry, is_new] = group_of_key.try_emplace(key.bytes(), groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].push_back(std::move(kernel));
  }

  const auto per_thread = [&](const auto& group) {
    return chunks_per_thread(gpu, each, group[0], chunks);
  };
  Tensor partials;
  if (each.total.defined()) {
    int64_t blocks = 0;
    for (const auto& group : groups) {
      for (const FormulaKernel& kernel : group) blocks += blocks_of(kernel, per_thread(group));
    }
    if (blocks == 0) return run(gpu, prim::Map{value_of(0), {each.total}});
    partials = empty({blocks}, kFloat64, each.total.device());
  }
  int64_t launched = 0;
  for (const auto& group : groups)
    launch_group(gpu, group, each, per_thread(group), partials, launched);
}

}  // namespace mezzo::cuda

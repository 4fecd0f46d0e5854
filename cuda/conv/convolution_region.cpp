#include <map>

#include "mezzo/core/channels_last.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/views.h"
#include "mezzo/cuda/conv/convolution.h"
#include "mezzo/cuda/conv/implicit_gemm.h"
#include "mezzo/cuda/conv/sliding_depthwise.h"
#include "mezzo/cuda/jit/epilogue.h"
#include "mezzo/cuda/jit/formula_kernel.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/primitives.h"
#include "mezzo/cuda/runtime/tuner.h"
#include "mezzo/lowering/regions.h"
#include "mezzo/lowering/substitution.h"

namespace mezzo::cuda {
namespace {

using prim::Region;

/// One way to run a region. With no kernel, its parts run apart.
struct RegionWay {
  std::string name;
  std::function<void(Launcher&, const prim::Convolution&, const Region&)> kernel;
  /// Those that the kernel gives the region's sums.
  int64_t sum_parts = 1;

  bool is_fused() const { return kernel != nullptr; }
};

struct RegionChoices {
  std::map<std::string, RegionWay> by_problem;
};

const prim::Convolution& convolution_in(const Region& region) {
  using enum prim::ConvolutionPass;
  if (const auto* forward = std::get_if<prim::Convolve<kOutput>>(&region.anchor)) return *forward;
  return std::get<prim::Convolve<kInputGradient>>(region.anchor);
}

bool is_aligned(const prim::Convolution& c, const Region& region) {
  auto addresses = address_of(c.input) | address_of(c.weight) | address_of(c.output);
  for (const Tensor& x : region.stored) addresses |= address_of(x);
  for (const Tensor& x : region.prologue.outputs) addresses |= address_of(x);
  return addresses % kWidestAccess == 0;
}

bool has_parts_for(const RegionWay& way, const Region& region) {
  const Tensors& sums = region.column_sums;
  return sums.empty() || sums[0].size(2) == way.sum_parts;
}

std::vector<RegionWay> implicit_ways(Gpu& gpu, prim::ConvolutionPass pass, const Region& region) {
  const Tensors& sums = region.column_sums;
  std::vector<RegionWay> ways;
  for (const ImplicitTiling& tiling : implicit_tilings(gpu, pass, convolution_in(region), region)) {
    const auto kernel = [=](Launcher& launcher, const prim::Convolution& c, const Region& work) {
      run_implicit_gemm(launcher, tiling, c, work);
    };
    ways.push_back({tiling.name(), kernel, sums.empty() ? 1 : tiling.sum_parts(sums[0].size(0))});
  }
  return ways;
}

std::optional<RegionWay> sliding_way(Gpu& gpu, prim::ConvolutionPass pass, const Region& region) {
  const auto tiling = SlidingTiling::of(gpu, pass, convolution_in(region), region);
  if (!tiling) return std::nullopt;
  const auto kernel = [=](Launcher& launcher, const prim::Convolution& c, const Region& work) {
    run_sliding_depthwise(launcher, *tiling, c, work);
  };
  return RegionWay{"sliding", kernel, region.column_sums.empty() ? 1 : tiling->parts};
}

/// On the kernels of the convolution's own method.
std::optional<RegionWay> own_way(Gpu& gpu, prim::ConvolutionPass pass, const Region& region) {
  const OwnKernels own = kernels_with_epilogue(gpu, pass, convolution_in(region));
  if (!own || !suits_volume_kernels(region) || region.epilogue.compute != kFloat32) return {};
  const auto kernel = [=](Launcher& launcher, prim::Convolution c, const Region& work) {
    c.result(pass) = work.stored[0];
    own(launcher, c, epilogue_of(work));
  };
  return RegionWay{"fused", kernel};
}

/// The likeliest winner comes first, since it runs wherever nothing is timed.
std::vector<RegionWay> ways_for(Gpu& gpu, prim::ConvolutionPass pass, const Region& region) {
  // Each epilogue is another kernel to compile, which a small volume does not repay.
  constexpr int64_t kLeastElements = 1 << 19;
  const prim::Convolution& c = convolution_in(region);
  std::vector<RegionWay> ways{{"apart"}};
  if (region.subject().numel() < kLeastElements || needs_pieces(c) || !is_aligned(c, region))
    return ways;
  if (region.has_prologue()) {
    // A smaller source is still in the cache after its map. The sums have their parts by now.
    constexpr int64_t kLeastSources = 1 << 23;
    if (region.prologue.outputs[0].numel() < kLeastSources) return ways;
    std::ranges::copy_if(implicit_ways(gpu, pass, region), std::back_inserter(ways),
                         [&](const RegionWay& way) { return has_parts_for(way, region); });
    return ways;
  }
  // Sums in parts round otherwise than an eager step's, so they are taken only by timing.
  if (const std::optional<RegionWay> way = sliding_way(gpu, pass, region))
    ways.insert(region.column_sums.empty() ? ways.begin() : ways.end(), *way);
  if (const std::optional<RegionWay> way = own_way(gpu, pass, region))
    ways.insert(ways.begin(), *way);
  std::ranges::copy(implicit_ways(gpu, pass, region), std::back_inserter(ways));
  return ways;
}

std::string name_of_region(prim::ConvolutionPass pass, const Region& region) {
  std::string form;
  const auto add = [&](const Tensor& x) {
    form += concat(x.dtype(), x.shape(), x.strides(), address_of(x) % kWidestAccess);
  };
  const auto add_map = [&](const Formula& formula, const Tensors& outputs) {
    form += program_source(*formula.program);
    for (const Operand& x : formula.operands) x.is_tensor() ? add(x.tensor) : void(form += '#');
    std::ranges::for_each(outputs, add);
  };
  add_map(region.epilogue, region.stored);
  if (region.has_prologue()) add_map(region.prologue.formula, region.prologue.outputs);
  for (const Tensor& sums : region.column_sums) form += concat(sums.dtype(), sums.size(0));
  return concat(
      name_of_problem(pass, convolution_in(region)),
      region.has_prologue() ? " between maps " : " and map ", std::hash<std::string>()(form),
      " of ", region.epilogue.operands.size(), " to ",
      Shape{region.keeps_subject, std::ssize(region.stored), std::ssize(region.column_sums)});
}

/// Fused if `way`, which may be null, is so and still suits the tensors. Otherwise a prologue runs
/// first, and then the rest in the way that was chosen for it.
void run_region(Gpu& gpu, const RegionWay* way, prim::ConvolutionPass pass, const Region& region) {
  const prim::Convolution& c = convolution_in(region);
  if (way != nullptr && way->is_fused() && is_aligned(c, region) && has_parts_for(*way, region))
    return way->kernel(gpu, c, region);
  if (region.has_prologue()) {
    run(gpu, region.prologue);
    return convolve(gpu, pass, region.without_prologue());
  }
  convolve(gpu, pass, c);
  run_epilogue_apart(gpu, region);
}

/// What a way adds to the convolution itself in a step: all of a fused one, with the adding up of
/// its sums' parts, or else the epilogue as it would be without a region.
void launch_trial(Launcher& gpu, const RegionWay& way, Region region) {
  for (Tensor& sums : region.column_sums) {
    sums = channels_last::empty(sums.shape().with(2, way.sum_parts),
                                way.is_fused() ? sums.dtype() : kFloat32, sums.device());
  }
  if (!way.is_fused()) return run_epilogue_apart(gpu, region);
  way.kernel(gpu, convolution_in(region), region);
  if (region.column_sums.empty()) return;
  const Tensor& parts = region.column_sums[0];
  const Tensor total = channels_last::empty(parts.shape().with(2, 1), kFloat32, parts.device());
  run(gpu, prim::Reduce{prim::Reduction::kSum, value_of(parts), parts.shape(), {total}});
}

/// Gives each tensor memory of its own, with the same layout and alignment.
class ScratchCopies : public Fields {
  void on_tensor(Tensor& x, Access /*access*/) override {
    const auto is_same = [&](const auto& copy) { return same_elements(copy.first, x); };
    auto found = std::ranges::find_if(copies_, is_same);
    if (found == copies_.end()) {
      // Zeros would send divisions down their slow path.
      constexpr double kValue = 0.01;
      Layout layout = x.layout();
      int64_t below = 0;
      for (int d = 0; d < x.dim(); ++d)
        below -= std::min<int64_t>(x.stride(d), 0) * (x.size(d) - 1);
      layout.offset = round_up(below, kWidestAccess) + layout.offset % kWidestAccess;
      const Tensor memory =
          filled({layout.offset + layout.span() + 1}, kValue, x.dtype(), x.device());
      found = copies_.emplace(found, x, memory.alias(layout));
    }
    x = found->second;
  }

  std::vector<std::pair<Tensor, Tensor>> copies_;
};

/// Null if the region has not been timed.
const RegionWay* chosen_way(Gpu& gpu, const std::string& problem) {
  const auto& chosen = gpu.state<RegionChoices>().by_problem;
  const auto found = chosen.find(problem);
  return found != chosen.end() ? &found->second : nullptr;
}

}  // namespace

void add_candidates(Launcher& batch, Gpu& gpu, prim::ConvolutionPass pass, const Region& region) {
  const std::vector<RegionWay> ways = ways_for(gpu, pass, region);
  if (ways.size() == 1 || chosen_way(gpu, name_of_region(pass, region)) != nullptr) return;
  for (const RegionWay& way : ways) {
    if (!region.has_prologue()) {
      launch_trial(batch, way, region);
    } else {
      way.is_fused() ? way.kernel(batch, convolution_in(region), region)
                     : run(batch, region.prologue);
    }
  }
}

std::optional<int64_t> choose_for_region(Gpu& gpu, prim::ConvolutionPass pass,
                                         const Region& region) {
  const GpuLock lock(gpu);
  const std::string problem = name_of_region(pass, region);
  const RegionWay* way = chosen_way(gpu, problem);
  if (way == nullptr) {
    const std::vector<RegionWay> ways = ways_for(gpu, pass, region);
    std::string name = problem;
    for (const RegionWay& each : ways) name += concat(", ", each.name);
    std::optional<Region> trial;
    const size_t fastest = fastest_candidate(gpu, name, ways.size(), [&](size_t i) {
      if (!trial) {
        Region copy = region;
        ScratchCopies scratch;
        copy.visit(scratch);
        trial = copy;
      }
      if (region.has_prologue()) return run_region(gpu, &ways[i], pass, *trial);
      if (!ways[i].is_fused()) convolve(gpu, pass, convolution_in(*trial));
      launch_trial(gpu, ways[i], *trial);
    });
    way = &(gpu.state<RegionChoices>().by_problem[problem] = ways[fastest]);
  }
  return way->is_fused() ? std::optional(way->sum_parts) : std::nullopt;
}

void convolve(Gpu& gpu, prim::ConvolutionPass pass, const Region& region) {
  run_region(gpu, chosen_way(gpu, name_of_region(pass, region)), pass, region);
}

}  // namespace mezzo::cuda

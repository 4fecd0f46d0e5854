#include "mezzo/cuda/conv/sliding_tiling.h"

#include <numeric>

#include "mezzo/cuda/conv/flat_formula.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/lowering/regions.h"
#include "mezzo/lowering/relocation.h"

namespace mezzo::cuda {
namespace {

/// As SlidingAxis in the kernel.
struct SlidingAxis {
  SlidingAxis(prim::ConvolutionPass pass, const prim::Convolution& c, int axis)
      : backward(pass == prim::ConvolutionPass::kInputGradient),
        taps(c.weight.size(axis + 2)),
        stride(c.geometry.stride[axis]),
        padding(c.geometry.padding[axis]) {}

  int64_t sources() const { return backward ? 1 : stride; }
  int64_t targets() const { return backward ? stride : 1; }
  int64_t depth() const { return ceil_div(taps, stride); }
  int64_t span(int64_t strip) const {
    return backward ? (taps - 1 - padding) / stride + 1 + (strip - 1 + padding) / stride
                    : (strip - 1) * stride + taps;
  }

  bool backward;
  int64_t taps, stride, padding;
};

class SlidingPlanner {
 public:
  SlidingPlanner(prim::ConvolutionPass pass, const prim::Convolution& c, const prim::Region& region)
      : c_(c), region_(region), down_(pass, c, 1), across_(pass, c, 2), t_{pass} {}

  std::optional<SlidingTiling> plan(const Launcher& gpu) {
    if (!suits_kernels()) return std::nullopt;
    for (t_.lanes = 4; t_.lanes > 0; t_.lanes /= 2) {
      if (channels() % t_.lanes != 0 || !choose_strip()) continue;
      choose_packs();
      choose_runs(int64_t{SlidingTiling::kResidents} * gpu.multiprocessors());
      return t_;
    }
    return std::nullopt;
  }

 private:
  int64_t channels() const { return c_.input.size(1); }
  const Tensor& target() const { return region_.subject(); }

  bool suits_kernels() const {
    constexpr int64_t kMostSlidingElements = 1 << 30;
    const auto is_like_target = [&](const Tensor& x) { return lie_alike(x, target()); };
    return is_depthwise_on_images(c_) && compute_type(c_.input.dtype()) == kFloat32 &&
           down_.padding < down_.taps && across_.padding < across_.taps &&
           std::max(c_.input.numel(), c_.output.numel()) < kMostSlidingElements &&
           has_few_sums(region_) && std::ranges::all_of(region_.stored, is_like_target);
  }

  /// A thread holds its filters, the target's unfinished rows, and the source's rows of this step
  /// and the next. The rest is the epilogue's.
  int64_t registers(int64_t strip, const FlatFormula& epilogue) const {
    const int64_t loads = down_.sources() * across_.span(strip), results = down_.targets() * strip;
    int64_t of_lane = down_.taps * across_.taps + down_.depth() * results + loads;
    for (const Tensor& sums : region_.column_sums) of_lane += size_of(sums.dtype()) / 4;
    return t_.lanes * of_lane + loads * ceil_div(t_.lanes * size_of(c_.input.dtype()), 4) +
           (epilogue.fixed_bytes() + results * epilogue.stream_bytes()) / 4;
  }

  /// False if a thread has no room for a strip of so many lanes.
  bool choose_strip() {
    // Columns of the input. A narrower strip loads more than it saves, and a wider is too much
    // code.
    constexpr int64_t kNarrowest = 4, kWidest = 8;
    // The others are for addresses, and for the epilogue's arithmetic.
    constexpr int64_t kRegistersForData = 136;
    const auto epilogue = FlatFormula::of_epilogue(region_, true, t_.lanes);
    if (!epilogue || !epilogue->streams_lie_like_subject()) return false;
    const int64_t step = across_.targets();
    int64_t widest = kWidest / across_.stride * step;
    while (widest > 0 && registers(widest, *epilogue) > kRegistersForData) widest -= step;
    if (widest * across_.sources() < kNarrowest) return false;

    const auto cost = [&](int64_t strip) {
      return ceil_div(target().size(4), strip) * (strip + 1);
    };
    t_.strip = widest;
    for (int64_t strip = widest - step; strip > 0; strip -= step)
      t_.strip = cost(strip) < cost(t_.strip) ? strip : t_.strip;
    t_.strips = ceil_div(target().size(4), t_.strip);
    return true;
  }

  /// The best slices leave few threads idle, and share few lines of the cache with other blocks,
  /// which would each fetch all of them.
  void choose_packs() {
    constexpr int64_t kSector = 32, kLine = 128;
    // A block loads its filters, or stores their gradients, however few items it has.
    constexpr int64_t kMostWeights = 2048;
    // Of a shared byte against one of the block's own, since the cache serves most of them.
    constexpr double kSharedCost = 0.4;
    const int64_t all = channels() / t_.lanes, bytes = t_.lanes * size_of(c_.input.dtype());
    const auto speed = [&](int64_t packs) {
      const int64_t items = SlidingTiling::kThreads / packs, slices = ceil_div(all, packs),
                    shared =
                        slices == 1 ? 0 : kLine - std::gcd(std::gcd(all, packs) * bytes, kLine);
      return static_cast<double>(items) / static_cast<double>(slices) /
             (1 + kSharedCost * static_cast<double>(shared) / static_cast<double>(packs * bytes));
    };
    const int64_t most = std::clamp<int64_t>(kMostWeights / (t_.lanes * down_.taps * across_.taps),
                                             kWarp, SlidingTiling::kThreads);
    t_.packs = all <= most ? all : kWarp;
    for (int64_t packs = std::min(all, most); packs * bytes > kSector; --packs) {
      if (packs * bytes % kSector == 0 && speed(packs) > speed(t_.packs)) t_.packs = packs;
    }
    t_.slices = ceil_div(all, t_.packs);
  }

  /// Those of the weight's gradient cover the source, and the others the target.
  int64_t count_steps() const {
    const auto [backward, taps, stride, padding] = down_;
    if (t_.pass == prim::ConvolutionPass::kWeightGradient)
      return ceil_div(c_.input.size(3) + stride - 1 - (taps - 1 - padding) % stride, stride);
    return backward ? ceil_div(target().size(3) + padding % stride, stride) : target().size(3);
  }

  /// Each run starts by filling its window, so there are only as many as keep the GPU full.
  void choose_runs(int64_t room) {
    constexpr int64_t kStepsToStart = 3, kEnoughWaves = 4;
    const int64_t steps = count_steps();
    if (!region_.column_sums.empty()) t_.groups = region_.column_sums[0].size(0);
    const auto with_run = [&](int64_t run) {
      SlidingTiling t = t_;
      t.run = run;
      t.runs = ceil_div(steps, run);
      t.items = target().size(0) / t.groups * target().size(2) * t.strips * t.runs;
      t.parts = ceil_div(t.items, SlidingTiling::kThreads / t.packs);
      return t;
    };
    const auto cost = [&](const SlidingTiling& t) {
      return ceil_div(t.blocks(), room) * (t.run + down_.depth() - 1 + kStepsToStart);
    };
    t_ = with_run(steps);
    for (int64_t runs = 2; runs * down_.depth() <= steps; ++runs) {
      const SlidingTiling shorter = with_run(ceil_div(steps, runs));
      if (shorter.blocks() > kEnoughWaves * room) break;
      if (cost(shorter) < cost(t_)) t_ = shorter;
    }
  }

  const prim::Convolution& c_;
  const prim::Region& region_;
  SlidingAxis down_, across_;
  SlidingTiling t_;
};

}  // namespace

std::optional<SlidingTiling> SlidingTiling::of(const Launcher& gpu, prim::ConvolutionPass pass,
                                               const prim::Convolution& c) {
  return of(gpu, pass, c, region_of_pass(pass, c));
}

std::optional<SlidingTiling> SlidingTiling::of(const Launcher& gpu, prim::ConvolutionPass pass,
                                               const prim::Convolution& c,
                                               const prim::Region& region) {
  return SlidingPlanner(pass, c, region).plan(gpu);
}

}  // namespace mezzo::cuda

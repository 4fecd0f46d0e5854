#include <limits>

#include "mezzo/core/views.h"
#include "mezzo/cuda/conv/depthwise.h"
#include "mezzo/cuda/jit/epilogue.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/reduce/column_sums.h"

namespace mezzo::cuda {
namespace {

/// Three blocks of four warps leave each thread 168 registers, of which its data may take these.
constexpr int64_t kSlidingWarps = 4, kSlidingResidents = 3, kSlidingRegisters = 136;
/// A narrower strip loads more than it saves, and a wider one is too much code.
constexpr int64_t kNarrowestStrip = 4, kWidestStrip = 8;

/// For each channel, a thread holds the filter, a row of the strip for each line of the filter, and
/// two rows of the source.
int64_t widest_strip(const prim::Convolution& c, int64_t lanes) {
  const int64_t high = c.weight.size(3), wide = c.weight.size(4);
  return std::min(kWidestStrip,
                  (kSlidingRegisters / lanes - high * wide - 2 * (wide - 1)) / (high + 2));
}

/// As many channels for a thread as fit, and leave few threads of a warp without any.
int64_t sliding_lanes(const prim::Convolution& c) {
  const int64_t channels = c.input.size(1);
  int64_t lanes = 4;
  while (lanes > 1 && (channels % lanes != 0 || widest_strip(c, lanes) < kNarrowestStrip ||
                       5 * round_up(channels, kWarp * lanes) > 6 * round_up(channels, kWarp)))
    lanes /= 2;
  return lanes;
}

int64_t strip_for(int64_t width, int64_t widest) {
  const auto cost = [&](int64_t strip) { return ceil_div(width, strip) * (strip + 1); };
  int64_t best = widest;
  for (int64_t strip = widest - 1; strip > 0; --strip)
    best = cost(strip) < cost(best) ? strip : best;
  return best;
}

}  // namespace

bool suits_sliding_depthwise(const prim::Convolution& c) {
  const auto& [stride, padding, dilation, groups] = c.geometry;
  return suits_depthwise_kernels(c) && compute_type(c.input.dtype()) == kFloat32 &&
         stride == Shape{1, 1, 1} && dilation == Shape{1, 1, 1} && c.weight.size(2) == 1 &&
         padding[0] == 0 && padding[1] < c.weight.size(3) && padding[2] < c.weight.size(4) &&
         groups >= kWarp / 2 && widest_strip(c, 1) >= kNarrowestStrip &&
         std::max(c.input.numel(), c.output.numel()) < int64_t{1} << 30;
}

void run_sliding_depthwise(Launcher& gpu, prim::ConvolutionPass pass, const prim::Convolution& c,
                           const Formula& formula) {
  const bool backward = pass == prim::ConvolutionPass::kInputGradient,
             of_weight = pass == prim::ConvolutionPass::kWeightGradient;
  const Tensor &source = backward ? c.output : c.input, &target = backward ? c.input : c.output;
  const int64_t channels = source.size(1), high = c.weight.size(3), wide = c.weight.size(4);
  const int64_t above = backward ? high - 1 - c.geometry.padding[1] : c.geometry.padding[1],
                before = backward ? wide - 1 - c.geometry.padding[2] : c.geometry.padding[2];
  const int64_t lanes = sliding_lanes(c), strip = strip_for(target.size(4), widest_strip(c, lanes));
  const int64_t strips = ceil_div(target.size(4), strip),
                groups = ceil_div(channels, kWarp * lanes);
  const int64_t columns = source.size(0) * source.size(2) * strips,
                rows = (of_weight ? source : target).size(3);
  // Each run starts by filling its window, so there are only as many as it takes to fill the GPU.
  const int64_t room = kSlidingWarps * kSlidingResidents * gpu.multiprocessors();
  const int64_t run =
      std::max(high, ceil_div(rows, std::max<int64_t>(1, room / (columns * groups))));
  const int64_t runs = ceil_div(rows, run), blocks = ceil_div(columns * runs, kSlidingWarps);
  const bool whole = target.size(4) % strip == 0;

  const EpilogueKernel epilogue(formula, target);
  KernelKey key("sliding_depthwise", pass, source.dtype(), channels, lanes, high, wide, above,
                before, strip, whole);
  epilogue.add_to(key);
  const auto kernel = [&] {
    return KernelSource{
        concat(include("sliding_depthwise.cuh"), epilogue.source(),
               "struct Problem {\n  using T = ", source_type(source.dtype()),
               ";\n  static constexpr int kChannels = ", channels, ", kLanes = ", lanes,
               ", kHigh = ", high, ", kWide = ", wide, ", kAbove = ", above, ", kBefore = ", before,
               ", kStrip = ", strip, ", kWarps = ", kSlidingWarps, ", kResidents = ",
               kSlidingResidents, ";\n  static constexpr bool kFlipped = ", backward,
               ", kWholeStrips = ", whole, ";\n};\n"),
        concat(of_weight ? "sliding_weight_gradient" : "sliding_depthwise", "<Problem, Epilogue>")};
  };
  const Tensor weight =
      of_weight ? empty({blocks, c.weight.numel()}, kFloat32, source.device()) : c.weight;
  Arguments arguments;
  arguments.add(source, weight, target, source.size(3), source.size(4), target.size(3),
                target.size(4), strips, runs, run, columns * runs);
  epilogue.add_to(arguments);
  gpu.launch(key, kernel, {blocks * groups, kSlidingWarps * kWarp}, arguments);
  if (of_weight) add_up_parts(gpu, weight, views::reshape(c.weight, {c.weight.numel()}));
}

}  // namespace mezzo::cuda

#include "mezzo/cuda/conv/halo_weight_gradient.h"

#include "mezzo/core/views.h"
#include "mezzo/cuda/jit/loop_arguments.h"
#include "mezzo/cuda/jit/tma.h"
#include "mezzo/cuda/reduce/column_sums.h"
#include "mezzo/lowering/regions.h"

namespace mezzo::cuda {
namespace {

/// As cuda/conv/halo_weight_gradient.cuh divides the work.
struct HaloGradientPlan {
  static constexpr int64_t kSharedBytes = 227 << 10, kWidth = 8, kMostStages = 6;

  explicit HaloGradientPlan(const prim::Convolution& c)
      : outputs(c.output.size(1) <= 32 ? 32 : 64),
        inputs(c.input.size(1) <= 32 || outputs == 32 ? 32 : 64),
        depths_of_block(outputs == 32 ? c.weight.size(2) : 1),
        warp_groups(ceil_div(depths_of_block * c.weight.size(3) * outputs, 64)) {
    // A tile with a halo in depth is better deep than high.
    const int64_t lines = outputs == 32 ? 32 : 16, highest = depths_of_block > 1 ? 8 : 16;
    const Shape positions{c.input.size(0), c.input.size(2), c.input.size(3), c.output.size(4)};
    // A product takes two lines.
    const int64_t height = round_up(ceil_div(positions[2], ceil_div(positions[2], highest)), 2);
    const int64_t depth = std::min(positions[1], lines / height);
    box = {std::min(positions[0], lines / height / depth), depth, height, kWidth};
    tiles = box;
    for (int d = 0; d < box.size(); ++d) tiles[d] = ceil_div(positions[d], box[d]);
    const Shape& dilation = c.geometry.dilation;
    grad_box = {box[0], depth + (depths_of_block - 1) * dilation[0],
                height + (c.weight.size(3) - 1) * dilation[1], kWidth, outputs};
    input_box = {box[0], depth, height, kWidth + (c.weight.size(4) - 1) * dilation[2], inputs};
    constexpr int64_t kAlignment = 1024;
    stages = std::min(kMostStages, (kSharedBytes - 2 * kAlignment) /
                                       (round_up(2 * grad_box.numel(), kAlignment) +
                                        round_up(2 * input_box.numel(), kAlignment)));
  }

  /// A block's channels on either side, and its taps in depth.
  int64_t outputs, inputs, depths_of_block;
  int64_t warp_groups, stages;
  Shape box, tiles, grad_box, input_box;
};

std::string as_list(const Shape& x) { return concat('{', x[0], ", ", x[1], ", ", x[2], '}'); }

}  // namespace

bool suits_halo_weight_gradient(const Launcher& gpu, const prim::Convolution& c) {
  constexpr int64_t kTaps = 3, kLeastStages = 3, kMostDilation = 16;
  return gpu.architecture() == 90 && is_wide_convolution(c) &&
         c.geometry.stride == Shape{1, 1, 1} && c.weight.size(2) <= kTaps &&
         c.weight.size(3) <= kTaps && c.weight.size(4) == kTaps &&
         std::ranges::max(c.geometry.dilation) <= kMostDilation &&
         HaloGradientPlan(c).stages >= kLeastStages;
}

void run_halo_weight_gradient(Launcher& gpu, const prim::Convolution& c) {
  const HaloGradientPlan plan(c);
  const Shape taps{c.weight.size(2), c.weight.size(3), c.weight.size(4)};
  const int64_t kinds = ceil_div(c.output.size(1), plan.outputs) *
                        ceil_div(c.input.size(1), plan.inputs) * (taps[0] / plan.depths_of_block);
  const int64_t splits = std::clamp<int64_t>(gpu.multiprocessors() / kinds, 1, plan.tiles.numel());

  KernelKey key("halo_weight_gradient", c.input.dtype(), plan.outputs, plan.inputs);
  for (int a = 0; a < prim::kVolumeAxes; ++a)
    key.add(taps[a], c.geometry.padding[a], c.geometry.dilation[a], plan.box[a]);
  const auto source = [&] {
    return KernelSource{
        concat(include("halo_weight_gradient.cuh"), "struct Problem {\n  using T = ",
               source_type(c.input.dtype()), ";\n  static constexpr int kTaps[] = ", as_list(taps),
               ", kPaddings[] = ", as_list(c.geometry.padding),
               ", kDilations[] = ", as_list(c.geometry.dilation), ", kBox[] = ", as_list(plan.box),
               ", kOutputs = ", plan.outputs, ", kInputs = ", plan.inputs,
               ", kDepthsOfBlock = ", plan.depths_of_block, ", kStages = ", plan.stages,
               ", kSharedBytes = ", HaloGradientPlan::kSharedBytes, ";\n};\n"),
        "halo_weight_gradient<HaloGradient<Problem>>"};
  };
  const auto map_of = [&](const Tensor& volume, const Shape& box) {
    const Shape shape = views::permute(volume, {0, 2, 3, 4, 1}).shape();
    return gpu.box_map(volume.alias({shape, contiguous_strides(shape), volume.layout().offset}),
                       box, Shape::filled(box.size(), 1));
  };
  const Tensor partials = empty({splits, c.weight.numel()}, kFloat32, c.weight.device());
  Arguments arguments;
  arguments.add(map_of(c.output, plan.grad_box), map_of(c.input, plan.input_box), partials,
                c.output.size(1), c.input.size(1), plan.tiles.numel());
  add_sizes(arguments, Loop{plan.tiles}, 1);
  align_like_tensor_maps(arguments);
  gpu.launch(key, source,
             {.blocks = kinds * splits,
              .threads = static_cast<int>((4 * plan.warp_groups + 1) * kWarp),
              .shared_bytes = HaloGradientPlan::kSharedBytes},
             arguments);
  add_up_parts(gpu, partials,
               views::reshape(views::permute(c.weight, {0, 2, 3, 4, 1}), {c.weight.numel()}));
}

}  // namespace mezzo::cuda

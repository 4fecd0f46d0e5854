#include "mezzo/cuda/jit/formula_kernel.h"
#include "mezzo/cuda/jit/loop_arguments.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/primitives.h"

namespace mezzo::cuda {
namespace {

Arguments with_strides(const Tensor& x) {
  constexpr int kMostDims = 5;
  Arguments arguments = Arguments().add(x);
  for (int d = 0; d < kMostDims; ++d) arguments.add(x.defined() && d < x.dim() ? x.stride(d) : 0);
  return arguments;
}

/// How many threads divide a point's `packs` of channels: enough to fill the GPU, and to use whole
/// sectors where the channels are neighbours in memory.
int64_t lanes_for_point(const Launcher& gpu, int64_t points, int64_t packs, bool are_neighbours) {
  constexpr int64_t kThreadsPerMultiprocessor = 1024, kLanesAlongChannels = 8;
  const int64_t filling = ceil_div(gpu.multiprocessors() * kThreadsPerMultiprocessor, points);
  const int64_t wanted = std::max(filling, are_neighbours ? kLanesAlongChannels : 1);
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::min({wanted, packs, kWarp})));
}

/// `work.grad` stands for the result when there is no gradient to find.
void launch_on_points(Launcher& gpu, const prim::GridSampleBackward& work) {
  const auto& [points, out, input_gradient, grid_gradient] = work;
  const Tensor &input = points.input, &grid = points.grid;
  const int64_t channels = input.size(1), count = grid.size(0) * grid.size(1);
  const bool for_input = input_gradient.defined(), for_grid = grid_gradient.defined();
  const bool adds_packs = for_input && input_gradient.dtype() == kFloat32 &&
                          input_gradient.stride(1) == 1 && channels % 4 == 0 &&
                          address_of(input_gradient) % kWidestAccess == 0 &&
                          gpu.architecture() >= 90;
  const int pack = adds_packs ? 4 : 1;
  const int64_t lanes = lanes_for_point(gpu, count, channels / pack,
                                        (for_input ? input_gradient : input).stride(1) == 1);
  const bool wide = needs_wide_index(
      {{std::max({input.layout().span(), input.numel(), 2 * kWarp * (count + Grid().threads)})}});
  const DType slope_type = for_grid ? grid_gradient.dtype() : kFloat32;

  const auto source = [&] {
    const std::string call = concat(
        "struct Call {\n  using T = ", source_type(points.compute()),
        ";\n  using Index = ", index_type(wide), ";\n  using Input = ", source_type(input.dtype()),
        ";\n  using Grid = ", source_type(grid.dtype()),
        ";\n  using Out = ", source_type(out.dtype()),
        ";\n  using GridGradient = ", source_type(slope_type),
        ";\n  static constexpr int kAxes = ", points.axes(), ", kTaps = ", points.taps,
        ", kLanes = ", lanes, ", lane = 0;\n  using In = const T (&)[1];\n",
        "  static void tap(T (&results)[3][1], In in0, In in1, In in2, In in3) {\n",
        program_source(*points.tap), "  }\n};\n");
    return KernelSource{include("grid_sample.cuh") + call,
                        for_input || for_grid ? concat("grid_sample_backward<Call, ", for_input,
                                                       ", ", for_grid, ", ", pack, '>')
                                              : "grid_sample<Call>"};
  };
  Arguments arguments = Arguments().add(grid.size(0), channels, grid.size(1));
  for (int a = 0; a < 3; ++a) arguments.add(a < points.axes() ? input.size(a + 2) : 1);
  arguments.add(with_strides(input), with_strides(grid), with_strides(out),
                with_strides(input_gradient), grid_gradient);
  gpu.launch(
      KernelKey(work.kName, points.tap, points.taps, points.axes(), input.dtype(), grid.dtype(),
                out.dtype(), slope_type, for_input, for_grid, pack, lanes, wide),
      source, {blocks_for(count * lanes)}, arguments);
}

}  // namespace

void run(Launcher& gpu, const prim::GridSample& sample) {
  launch_on_points(gpu, {sample.points, sample.out});
}

void run(Launcher& gpu, const prim::GridSampleBackward& backward) {
  launch_on_points(gpu, backward);
}

}  // namespace mezzo::cuda

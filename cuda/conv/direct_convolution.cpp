#include "mezzo/cuda/conv/direct_convolution.h"

#include "mezzo/core/views.h"
#include "mezzo/cuda/jit/epilogue.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/primitives.h"
#include "mezzo/cuda/reduce/column_sums.h"

namespace mezzo::cuda {
namespace {

using Pass = prim::ConvolutionPass;

/// As cuda/conv/direct_tiles.cuh has it.
struct Volume {
  explicit Volume(const Tensor& x)
      : data(x.data()), sizes(x.shape().begin() + 2, x.shape().end()), channels(x.size(1)) {}

  void add_to(Arguments& arguments) const {
    arguments.add(data, sizes[0], sizes[1], sizes[2], channels);
    for (const Shape* values : {&advance, &before})
      arguments.add((*values)[0], (*values)[1], (*values)[2]);
  }

  void* data;
  Shape sizes;
  int64_t channels;
  Shape advance, before;
};

}  // namespace

Arguments DirectConvolution::volumes(const Tensor& source, const Tensor& target) const {
  Volume from(source), to(target);
  for (const DirectTiling::Axis& axis : tiling_.axes) {
    from.advance.push_back(axis.tile * axis.step);
    from.before.push_back(axis.source_before);
    to.advance.push_back(axis.tile * axis.phases);
    to.before.push_back(axis.target_before);
  }
  to.sizes[2] /= tiling_.fold;
  to.channels *= tiling_.fold;
  if (tiling_.copies_lines()) {
    const int64_t channels = from.channels, vector = tiling_.source_box().vector;
    from.sizes[2] = from.sizes[2] * channels / vector;
    from.advance[2] = from.advance[2] * channels / vector;
    from.before[2] = (from.before[2] * channels + tiling_.lead()) / vector;
    from.channels = vector;
  }
  Arguments arguments;
  from.add_to(arguments);
  to.add_to(arguments);
  const Shape tiles = tiling_.tiles();
  return arguments.add(tiles[0], tiles[1], tiles[2], tiling_.batch * tiles.numel());
}

Grid DirectConvolution::grid() const {
  return {tiling_.blocks, static_cast<int>(tiling_.warps * kWarp), tiling_.slices(),
          tiling_.shared_bytes()};
}

void DirectConvolution::run(Launcher& gpu, const prim::Convolution& c,
                            const Formula& formula) const {
  if (tiling_.pass == Pass::kWeightGradient) return run_weight_gradient(gpu, c);
  const EpilogueKernel epilogue(formula, c.result(tiling_.pass));
  KernelKey key = key_;
  epilogue.add_to(key);
  Arguments arguments =
      volumes(tiling_.pass == Pass::kOutput ? c.input : c.output, c.result(tiling_.pass));
  epilogue.add_to(arguments.add(c.weight));
  const auto source = [&] {
    return KernelSource{include("direct_convolution.cuh") + problem_ + epilogue.source(),
                        "direct_convolution<Problem, Epilogue>"};
  };
  gpu.launch(key, source, grid(), arguments);
}

void DirectConvolution::run_weight_gradient(Launcher& gpu, const prim::Convolution& c) const {
  const int64_t copies = tiling_.blocks * tiling_.warps / tiling_.teams(),
                slice_sums = tiling_.teams() * tiling_.own_sums() * kWarp;
  const Tensor partials =
      empty({tiling_.slices(), copies, slice_sums}, kFloat32, c.weight.device());
  const auto source = [&](const char* name) {
    return KernelSource{include("direct_weight_gradient.cuh") + problem_, name};
  };
  gpu.launch(
      key_, [&] { return source("direct_weight_gradient<Problem>"); }, grid(),
      volumes(c.input, c.output).add(partials));

  const int64_t count = c.weight.numel();
  const Tensor totals =
      tiling_.fold == 1 ? c.weight : empty({tiling_.fold, count}, kFloat32, c.weight.device());
  constexpr int64_t kCopiesOfAWarp = 8;
  const int64_t warps = std::min(ceil_div(copies, kCopiesOfAWarp), kWarp);
  gpu.launch(
      KernelKey(key_).add("total"), [&] { return source("direct_weight_total<Problem>"); },
      {slice_sums / kWarp, static_cast<int>(warps * kWarp), tiling_.slices()},
      Arguments().add(partials, copies, totals, count, totals.dtype() == kFloat32));
  if (tiling_.fold == 1) return;
  add_up_parts(gpu, totals, views::reshape(views::permute(c.weight, {0, 2, 3, 4, 1}), {count}));
}

}  // namespace mezzo::cuda

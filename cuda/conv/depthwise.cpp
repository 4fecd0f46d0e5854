#include "mezzo/cuda/conv/depthwise.h"

#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/views.h"
#include "mezzo/cuda/jit/sizes.h"

namespace mezzo::cuda {
namespace {

using prim::Convolution;
using Pass = prim::ConvolutionPass;

/// A thread keeps a sum for each of its channels and each tap of a row, in registers.
constexpr int64_t kMostSums = 64;

int64_t lanes_of(Pass pass, const Convolution& c) {
  const int64_t bytes = size_of(c.input.dtype());
  const auto addresses = address_of(c.input) | address_of(c.output);
  const int64_t taps = pass == Pass::kWeightGradient ? c.weight.size(4) : 1;
  int64_t lanes = kWidestAccess / bytes;
  while (c.input.size(1) % lanes != 0 || addresses % (lanes * bytes) != 0 ||
         lanes * taps > kMostSums) {
    lanes /= 2;
  }
  return lanes;
}

/// `weight` is as cuda/conv/depthwise.cuh wants it for this pass.
void launch(Launcher& gpu, Pass pass, const Convolution& c, const Tensor& weight, int64_t run,
            int64_t threads) {
  const DType dtype = c.input.dtype();
  const int64_t lanes = lanes_of(pass, c);
  const prim::ConvolutionGeometry& geometry = c.geometry;
  KernelKey key("depthwise", pass, dtype, lanes);
  for (int a = 0; a < prim::kVolumeAxes; ++a)
    key.add(c.weight.size(a + 2), geometry.stride[a], geometry.padding[a], geometry.dilation[a]);
  const bool backward = pass == Pass::kInputGradient;
  const auto kernel = [&] {
    std::string types =
        concat(source_type(dtype), ", ", source_type(compute_type(dtype)), ", ", lanes);
    for (int a = 0; a < prim::kVolumeAxes; ++a) {
      types += concat(", Filter<", c.weight.size(a + 2), ", ", geometry.stride[a], ", ",
                      geometry.padding[a], ", ", geometry.dilation[a], '>');
    }
    return KernelSource{include("depthwise.cuh"),
                        pass == Pass::kWeightGradient
                            ? concat("depthwise_weight_gradient<", types, '>')
                            : concat("depthwise<", types, ", ", backward, '>')};
  };

  const Tensor &source = backward ? c.output : c.input, &target = backward ? c.input : c.output;
  Arguments arguments;
  arguments.add(source, weight, target);
  for (const Tensor* x : {&source, &target}) arguments.add(x->size(2), x->size(3), x->size(4));
  arguments.add(target.numel() / target.size(1), target.size(1) / lanes, run);
  gpu.launch(key, kernel, {blocks_for(threads)}, arguments);
}

}  // namespace

bool suits_depthwise_kernels(const Convolution& c) {
  return c.is_depthwise() && c.weight.size(4) <= kMostSums;
}

void run_depthwise(Launcher& gpu, Pass pass, const Convolution& c) {
  const int64_t channels = c.input.size(1), taps = c.weight.numel() / channels,
                lanes = lanes_of(pass, c);
  const Tensor by_tap = views::transposed(views::reshape(c.weight, {channels, taps}));
  if (pass != Pass::kWeightGradient) {
    const Tensor weight = empty(by_tap.shape(), by_tap.dtype(), by_tap.device());
    copy(weight, by_tap);
    launch(gpu, pass, c, weight, 0, c.result(pass).numel() / lanes);
    return;
  }
  // Enough runs to fill the GPU, but none so short that storing its sums is most of its work.
  constexpr int64_t kThreadsEach = 1024, kLeastRun = 32;
  const int64_t positions = c.output.numel() / channels,
                threads_of_run = channels / lanes * (taps / c.weight.size(4));
  const int64_t run =
      std::max(kLeastRun,
               ceil_div(positions, ceil_div(kThreadsEach * gpu.multiprocessors(), threads_of_run)));
  const Tensor partial = empty({ceil_div(positions, run), taps, channels},
                               compute_type(c.input.dtype()), c.input.device());
  launch(gpu, pass, c, partial, run, partial.size(0) * threads_of_run);
  dispatch(prim::Reduce{
      prim::Reduction::kSum, value_of(partial), partial.shape(), {views::unsqueeze(by_tap, 0)}});
}

}  // namespace mezzo::cuda

#include "mezzo/cuda/pool/box_filter.h"

#include "mezzo/core/channels_last.h"
#include "mezzo/cuda/jit/epilogue.h"
#include "mezzo/cuda/jit/loop_arguments.h"
#include "mezzo/cuda/jit/sizes.h"

namespace mezzo::cuda {

bool launch_box_filter(Launcher& gpu, const prim::Resample& resample, bool wide_index,
                       const Formula& formula) {
  const bool has_epilogue = formula.program != nullptr;
  const Tensor &source = resample.source, &target = resample.target;
  const bool interleaved = channels_last::is_packed(source) && channels_last::is_packed(target);
  // The size of a pack is chosen for the source's dtype, and for one target.
  if (has_epilogue &&
      (address_of(target) | address_of(formula.operands[0].tensor)) % kWidestAccess != 0)
    return false;
  if (!resample.is_small_box() || source.numel() == 0 ||
      (has_epilogue && (wide_index || formula.compute != kFloat32)) ||
      !(interleaved || (source.is_contiguous() && target.is_contiguous())))
    return false;

  const int64_t channels = interleaved ? source.size(1) : 1, size = size_of(source.dtype());
  Shape from{source.size(2), source.size(3), source.size(4) * channels};
  Shape to{target.size(2), target.size(3), target.size(4) * channels};
  const auto offsets =
      address_of(source) | address_of(target) | static_cast<uint64_t>((from[2] | to[2]) * size);
  int64_t pack = kWidestAccess / size;
  while (offsets % (pack * size) != 0) pack /= 2;
  from[2] /= pack;
  to[2] /= pack;
  // The kernel unrolls a window's span of packs, unless its positions are whole packs apart.
  const bool in_packs = channels % pack == 0;
  if (!in_packs && channels > 4 * pack) return false;

  Shape sizes, paddings;
  for (const prim::Window& w : resample.windows) {
    sizes.push_back(w.size);
    // The transposed filter is the same one, with its padding on the other side.
    paddings.push_back(resample.backward ? w.size - 1 - w.padding : w.padding);
  }
  if (from[0] == 1 && to[0] == 1) {
    // An image has no depth to walk along, so its height stands in.
    for (Shape* axes : {&from, &to, &sizes, &paddings}) std::swap((*axes)[0], (*axes)[1]);
  }
  constexpr int64_t kDepthsPerThread = 4;
  const int64_t depths = to[0] >= kDepthsPerThread ? kDepthsPerThread : 1;
  const int64_t planned_channels = in_packs ? pack : channels;
  const EpilogueKernel epilogue(formula, target);
  const int64_t epilogue_channels = has_epilogue ? channels : 0;
  KernelKey key("box_filter", source.dtype(), wide_index, planned_channels, pack, depths,
                epilogue_channels);
  epilogue.add_to(key);
  for (int a = 0; a < prim::kVolumeAxes; ++a) key.add(sizes[a], paddings[a]);
  const auto kernel = [&] {
    const auto list = [](const Shape& x) { return concat('{', x[0], ", ", x[1], ", ", x[2], '}'); };
    return KernelSource{
        concat(include("box_filter.cuh"), "struct Plan { static constexpr BoxPlan kValue{",
               list(sizes), ", ", list(paddings), ", ", planned_channels, ", ", pack, ", ", depths,
               ", ", epilogue_channels, "}; };\n", epilogue.source()),
        concat("box_filter<Plan, Epilogue, ", source_type(source.dtype()), ", ",
               source_type(compute_type(source.dtype())), ", ", index_type(wide_index), '>')};
  };

  const Loop threads{
      {source.size(0) * source.size(1) / channels, ceil_div(to[0], depths), to[1], to[2]}};
  Arguments arguments;
  arguments.add(source, target, from[0], from[1], from[2], to[0], to[1], to[2],
                channels / planned_channels, 1 / static_cast<double>(resample.common_divisor()),
                threads.shape.numel());
  add_sizes(arguments, threads, 1);
  epilogue.add_to(arguments);
  gpu.launch(key, kernel, {blocks_for(threads.shape.numel())}, arguments);
  return true;
}

}  // namespace mezzo::cuda

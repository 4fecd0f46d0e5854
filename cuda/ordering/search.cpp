#include "mezzo/cuda/jit/loop_arguments.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/primitives.h"

namespace mezzo::cuda {

void run(Launcher& gpu, const prim::Nonzero& nonzero) {
  if (nonzero.coordinates.numel() == 0) return;
  const DType dtype = nonzero.source.dtype();
  const Loop loop{nonzero.source.shape()};
  const bool wide = needs_wide_index(loop);
  const auto source = [&] {
    return KernelSource{
        include("search.cuh"),
        concat("nonzero<", source_type(dtype), ", ", source_type(compute_type(dtype)), ", ",
               index_type(wide), ", ", loop.rank(), ", ", prim::Nonzero::kSegment, '>')};
  };
  Arguments arguments;
  arguments.add(nonzero.source.numel(), nonzero.source, nonzero.ends, nonzero.coordinates);
  add_sizes(arguments, loop, 1);
  gpu.launch(KernelKey("nonzero", dtype, wide, loop.rank()), source,
             {blocks_for(nonzero.ends.numel() * kWarp)}, arguments);
}

void run(Launcher& gpu, const prim::Search& search) {
  const auto& [sorted, values, right, counts] = search;
  const DType dtype = sorted.dtype();
  const auto source = [&] {
    return KernelSource{include("search.cuh"), concat("search<", source_type(dtype), ", ",
                                                      source_type(compute_type(dtype)), '>')};
  };
  gpu.launch(KernelKey("search", dtype), source, {blocks_for(values.numel())},
             Arguments().add(values.numel(), values.size(1), sorted.size(1), right, sorted, values,
                             counts));
}

}  // namespace mezzo::cuda

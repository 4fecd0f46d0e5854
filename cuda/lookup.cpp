#include "mezzo/core/determinism.h"
#include "mezzo/cuda/loop_arguments.h"
#include "mezzo/cuda/ordered_scatter.h"
#include "mezzo/cuda/own_kernels.h"
#include "mezzo/cuda/sizes.h"

namespace mezzo::cuda {
namespace {

/// `transport` names a Transport of kernels/lookup.cuh.
void launch(Launcher& gpu, const char* transport, const Tensor& indexed, const prim::Lookup& lookup,
            const Tensor& other) {
  const Loop loop = plan_loop(indexed, lookup, other);
  const bool wide = needs_wide_index(loop);
  const KernelKey key(transport, indexed.dtype(), lookup.index.dtype(), other.dtype(), wide,
                      loop.rank());
  const auto source = [&] {
    return KernelSource{include("lookup.cuh"),
                        concat("lookup<", transport, ", ", source_type(indexed.dtype()), ", ",
                               source_type(lookup.index.dtype()), ", ", source_type(other.dtype()),
                               ", ", index_type(wide), ", ", loop.rank(), '>')};
  };
  const int64_t elements = loop.shape.numel(), size = indexed.shape()[lookup.dim];
  Arguments arguments;
  arguments.add(elements, size, indexed.strides()[lookup.dim], lookup.allow_negative ? -size : 0,
                lookup.op, gpu.fault_log());
  add_sizes(arguments, loop, 1);
  add_slot(arguments, indexed, loop.strides[0], kInt64);
  add_slot(arguments, lookup.index, loop.strides[1], kInt64);
  add_slot(arguments, other, loop.strides[2], kInt64);
  gpu.launch(key, source, {blocks_for(elements)}, arguments);
}

}  // namespace

void run(Launcher& gpu, const prim::Gather& gather) {
  launch(gpu, "kGather", gather.source, gather.lookup, gather.out);
}

void run(Launcher& gpu, const prim::Scatter& scatter) {
  const bool any_order_will_do = scatter.accumulate && !is_floating(scatter.target.dtype());
  if (are_deterministic_algorithms_enabled() && !any_order_will_do)
    return scatter_in_order(gpu, scatter);
  launch(gpu, scatter.accumulate ? "kScatterAdd" : "kScatter", scatter.target, scatter.lookup,
         scatter.source);
}

}  // namespace mezzo::cuda

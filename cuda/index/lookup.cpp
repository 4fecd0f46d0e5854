#include "mezzo/core/determinism.h"
#include "mezzo/core/views.h"
#include "mezzo/cuda/index/ordered_scatter.h"
#include "mezzo/cuda/jit/loop_arguments.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/primitives.h"
#include "mezzo/cuda/reduce/column_sums.h"

namespace mezzo::cuda {
namespace {

/// `transport` names a Transport of cuda/index/lookup.cuh. Several `copies` are contiguous.
void launch(Launcher& gpu, const char* transport, const Tensor& indexed, const prim::Lookup& lookup,
            const Tensor& other, int64_t copies = 1) {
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
                copies, indexed.numel(), lookup.op, gpu.fault_log());
  add_sizes(arguments, loop, 1);
  add_slot(arguments, indexed, loop.strides[0], kInt64);
  add_slot(arguments, lookup.index, loop.strides[1], kInt64);
  add_slot(arguments, other, loop.strides[2], kInt64);
  gpu.launch(key, source, {blocks_for(elements)}, arguments);
}

/// Additions to one address wait for each other. So where a small target gets very many, as a
/// histogram does, they go to this many copies of it, which are then added up.
int64_t copies_for(const prim::Scatter& scatter) {
  constexpr int64_t kLeastEntries = 1 << 16, kLeastForEach = 256, kLeftForEach = 8, kMost = 256;
  const int64_t entries = scatter.lookup.index.numel(), targets = scatter.target.numel();
  if (!scatter.accumulate || entries < kLeastEntries || targets == 0) return 1;
  return entries / targets < kLeastForEach ? 1 : std::min(entries / targets / kLeftForEach, kMost);
}

void add_through_copies(Launcher& gpu, const prim::Scatter& scatter, int64_t count) {
  const Tensor& target = scatter.target;
  const Tensor copies = empty({count, target.numel()}, target.dtype(), target.device());
  const Tensor first = views::reshape(views::select(copies, 0, 0), target.shape());
  const Tensor totals = empty({target.numel()}, target.dtype(), target.device());
  run(gpu, prim::Map{value_of(0), {copies}});
  launch(gpu, "kScatterAdd", first, scatter.lookup, scatter.source, count);
  add_up_parts(gpu, copies, totals);
  const auto sum = [](Expr a, Expr b) { return a + b; };
  run(gpu, prim::Map{formula(sum, target, views::reshape(totals, target.shape())), {target}});
}

}  // namespace

void run(Launcher& gpu, const prim::Gather& gather) {
  launch(gpu, "kGather", gather.source, gather.lookup, gather.out);
}

void run(Launcher& gpu, const prim::Scatter& scatter) {
  const bool any_order_will_do = scatter.accumulate && !is_floating(scatter.target.dtype());
  if (are_deterministic_algorithms_enabled() && !any_order_will_do)
    return scatter_in_order(gpu, scatter);
  if (const int64_t copies = copies_for(scatter); copies > 1)
    return add_through_copies(gpu, scatter, copies);
  launch(gpu, scatter.accumulate ? "kScatterAdd" : "kScatter", scatter.target, scatter.lookup,
         scatter.source);
}

}  // namespace mezzo::cuda

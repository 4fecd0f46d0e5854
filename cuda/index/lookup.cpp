#include <numeric>

#include "mezzo/core/determinism.h"
#include "mezzo/cuda/elementwise/tiles.h"
#include "mezzo/cuda/index/ordered_scatter.h"
#include "mezzo/cuda/jit/formula_kernel.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/ordering/sort.h"
#include "mezzo/cuda/primitives.h"
#include "mezzo/cuda/reduce/column_sums.h"

namespace mezzo::cuda {
namespace {

/// The loop of an IndexedMap as cuda/index/lookup.cuh has it, with a leading dimension of size 1
/// for each lookup. A scatter's is the last of them.
struct IndexedLoop {
  struct Indices {
    const prim::Lookup* lookup;
    /// The slot that is looked up, and its size and stride along the lookup.
    size_t slot;
    int64_t size, stride;
    /// Of the index, in the loop.
    Shape strides;
  };

  explicit IndexedLoop(const prim::IndexedMap& work) {
    const Shape& shape = work.shape();
    prim::Map plain = work.map;
    const auto add = [&](const prim::Lookup& lookup, size_t slot, Tensor& x) {
      indices.push_back({&lookup, slot, x.size(lookup.dim), x.stride(lookup.dim)});
      largest_span = std::max(largest_span, x.layout().span());
      x = x.alias({shape, x.strides().with(lookup.dim, 0), x.layout().offset});
    };
    Operands& operands = plain.formula.operands;
    for (const auto& [operand, lookup] : work.gathers)
      add(lookup, operand, operands[operand].tensor);
    if (work.scatter) add(*work.scatter, operands.size(), plain.outputs[0]);

    loop = plain_loop(shape, plain.formula, plain.outputs);
    for (const Indices& each : indices) loop.strides.push_back(each.lookup->index.strides());
    Shape dims = shape;
    std::iota(dims.begin(), dims.end(), 0);
    loop = simplify(loop, dims, work.scatter ? 0 : operands.size());
    largest_span = std::max(largest_span, loop.largest_offset());

    for (int k = 0; k < std::ssize(indices); ++k) {
      loop.shape.insert(k, 1);
      for (Shape& strides : loop.strides) strides.insert(k, 0);
      loop.strides[indices[k].slot][k] = indices[k].stride;
    }
    for (size_t k = indices.size(); k-- > 0; loop.strides.pop_back())
      indices[k].strides = loop.strides.back();
  }

  /// Whether each index serves a whole run of the innermost dimension.
  bool moves_rows() const {
    return std::ranges::all_of(indices, [](const Indices& x) { return x.strides.back() == 0; });
  }

  Loop loop;
  std::vector<Indices> indices;
  int64_t largest_span = 0;
};

/// The one dimension along which a scatter's index varies, if sorting along it pays: an atomic
/// addition then stands for several rows, and no two threads wait long for one address.
std::optional<int> dim_to_sort(const prim::IndexedMap& work, const IndexedLoop& plan) {
  constexpr int64_t kLeastElements = 1 << 24, kLeastRow = 32, kLeastRepeats = 3;
  const Loop& loop = plan.loop;
  if (!work.accumulate || !plan.moves_rows() || loop.shape.back() < kLeastRow ||
      loop.shape.numel() < kLeastElements)
    return std::nullopt;
  const IndexedLoop::Indices& destinations = plan.indices.back();
  const Shape& strides = destinations.strides;
  if (std::ranges::count(strides, 0) != loop.rank() - 1) return std::nullopt;
  const auto dim =
      static_cast<int>(std::ranges::find_if(strides, std::identity()) - strides.begin());
  const bool pays = loop.strides[destinations.slot][dim] == 0 &&
                    loop.shape[dim] >= kLeastRepeats * destinations.size;
  return pays ? std::optional(dim) : std::nullopt;
}

/// An atomic addition should cover neighbouring words across a warp. Only from Hopper on can it
/// take several, and only of float32.
int most_lanes_for(const Launcher& gpu, const prim::IndexedMap& work, const IndexedLoop& plan,
                   bool sorted) {
  constexpr int kAny = 8, kFloatsAtOnce = 4;
  if (!plan.moves_rows()) return 1;
  if (!work.accumulate) return kAny;
  if (sorted) return kFloatsAtOnce;
  return gpu.architecture() >= 90 && work.map.outputs[0].dtype() == kFloat32 ? kFloatsAtOnce : 1;
}

/// `later` is empty, or the kernel's `LaterTerms`.
void launch_indexed(Launcher& gpu, const prim::IndexedMap& work, const IndexedLoop& plan,
                    std::optional<int> sorted_dim = {}, int64_t copies = 1, Arguments later = {}) {
  constexpr int64_t kBytesTogether = 64, kMostTogether = 4, kFewChunks = 1 << 17, kRun = 32;
  const FormulaKernel kernel(
      work.map.outputs.size(), work.map.formula, work.map.outputs, plan.loop,
      {most_lanes_for(gpu, work, plan, sorted_dim.has_value()), plan.largest_span * copies});
  Loop threads{plan.loop.shape};
  Tensor order;
  if (sorted_dim) {
    const IndexedLoop::Indices& destinations = plan.indices.back();
    const Tensor& index = destinations.lookup->index;
    const Layout entries{
        {threads.shape[*sorted_dim]}, {destinations.strides[*sorted_dim]}, index.layout().offset};
    order = grouping_order(gpu, index.alias(entries), destinations.size);
    threads.shape[*sorted_dim] = ceil_div(order.numel(), kRun);
  }
  const int64_t chunks = count_chunks(threads.shape, kernel.lanes());
  const int64_t together =
      chunks < kFewChunks && !sorted_dim
          ? 1
          : std::min<int64_t>(kernel.chunks_together(0, kBytesTogether), kMostTogether);

  constexpr size_t kWordsOfLaterTerms = 4;
  const bool hashes = later.size() > 0;
  later.resize(kWordsOfLaterTerms);
  Arguments arguments;
  arguments.add(chunks, copies, sorted_dim ? order.numel() : 0, order, later, gpu.fault_log());
  int wide_indices = 0;
  for (size_t k = 0; k < plan.indices.size(); ++k) {
    const auto& [lookup, slot, size, stride, strides] = plan.indices[k];
    if (lookup->index.dtype() == kInt64) wide_indices |= 1 << k;
    arguments.add(size, lookup->allow_negative ? -size : 0, lookup->op);
    add_slot(arguments, lookup->index, strides, kInt64);
  }
  add_sizes(arguments, threads, kernel.lanes());
  kernel.add_slots_to(arguments);

  const bool scatters = work.scatter.has_value();
  KernelKey key("indexed_map", plan.indices.size(), wide_indices, scatters, work.accumulate,
                kernel.is_whole(), together, sorted_dim.value_or(0), hashes);
  kernel.add_to(key);
  const auto source = [&] {
    return KernelSource{
        concat(include("lookup.cuh"), kernel.source(),
               "struct Plan { static constexpr LookupPlan kValue{", plan.indices.size(), ", ",
               wide_indices, ", ", scatters, ", ", work.accumulate, ", ", kernel.is_whole(), ", ",
               kernel.is_aligned(plan.loop.strides.size() - 1), ", ", together, ", ",
               sorted_dim.value_or(0), ", ", kRun, ", ", hashes, "}; };\n"),
        concat(sorted_dim ? "scatter_runs" : "indexed_map", "<Formula, Plan, ",
               source_type(work.map.outputs.back().dtype()), '>')};
  };
  gpu.launch(key, source, {blocks_for(sorted_dim ? chunks : ceil_div(chunks, together))},
             arguments);
}

/// Additions to one address wait for each other. So where a small target gets very many, as a
/// histogram does, they go to this many copies of it, which are then added up.
int64_t copies_for(const prim::IndexedMap& work) {
  constexpr int64_t kLeastEntries = 1 << 16, kLeastForEach = 256, kLeftForEach = 8, kMost = 256;
  const int64_t entries = work.shape().numel(), targets = work.map.outputs[0].numel();
  if (!work.accumulate || entries < kLeastEntries || targets == 0) return 1;
  return entries / targets < kLeastForEach ? 1 : std::min(entries / targets / kLeftForEach, kMost);
}

void add_through_copies(Launcher& gpu, prim::IndexedMap work, int dim, int64_t count) {
  const Tensor target = work.map.outputs[0];
  const Shape slice = target.shape().with(dim, 1);
  const Layout layout{target.shape(), contiguous_strides(slice).with(dim, slice.numel())};
  const Tensor copies = empty({count, target.numel()}, target.dtype(), target.device());
  const Tensor totals = empty({target.numel()}, target.dtype(), target.device());
  run(gpu, prim::Map{value_of(0), {copies}});
  work.map.outputs[0] = copies.alias(layout);
  launch_indexed(gpu, work, IndexedLoop(work), {}, count);
  add_up_parts(gpu, copies, totals);
  const auto sum = [](Expr a, Expr b) { return a + b; };
  run(gpu, prim::Map{formula(sum, target, totals.alias(layout)), {target}});
}

/// Goes to each element once, as an atomic addition in 16 bits would, but rounds it at most twice.
void add_sparsely(Launcher& gpu, const prim::IndexedMap& work, const IndexedLoop& plan) {
  const Tensor& target = work.map.outputs[0];
  // At most half of the terms are the second of their element.
  const int64_t slots = work.shape().numel() * 3 / 4 + 1,
                bits = power_of_two_from(std::max<int64_t>(target.layout().span() + 1, 64));
  const Tensor words = empty({slots + bits / 64}, kInt64, target.device());
  run(gpu, prim::Map{value_of(0), {words}});
  Arguments later;
  later.add(words.data<int64_t>() + slots, words, bits, slots);
  launch_indexed(gpu, work, plan, {}, 1, later);
  const auto source = [&] {
    return KernelSource{include("lookup.cuh"),
                        concat("add_later_terms<", source_type(target.dtype()), '>')};
  };
  gpu.launch(KernelKey("add_later_terms", target.dtype()), source, {blocks_for(slots)},
             later.add(target));
}

/// Takes the sums in float32. Unless they are many, only the elements that are added to are moved.
void add_to_halves(Launcher& gpu, const prim::Scatter& scatter) {
  // Memory moves a lone element with the rest of its sector, and more slowly than in a stream.
  constexpr int64_t kCostOfLoneElement = 4;
  const prim::IndexedMap direct = prim::IndexedMap::of(scatter);
  const IndexedLoop plan(direct);
  const bool is_dense = direct.shape().numel() * (plan.moves_rows() ? 1 : kCostOfLoneElement) >=
                        scatter.target.numel();
  if (!is_dense && !plan.moves_rows() && !are_deterministic_algorithms_enabled() &&
      !needs_wide_index({{plan.largest_span}}))
    return add_sparsely(gpu, direct, plan);

  const Tensor sums = empty_like(scatter.target, kFloat32);
  // Writes that meet store the same value, so their order never matters.
  const auto move_elements = [&](const Tensor& from, const Tensor& to) {
    if (is_dense) return run(gpu, prim::Map{value_of(from), {to}});
    const prim::IndexedMap work{{value_of(from), {to}}, {{0, scatter.lookup}}, scatter.lookup};
    launch_indexed(gpu, work, IndexedLoop(work));
  };
  move_elements(scatter.target, sums);
  run(gpu, prim::Scatter{sums, scatter.lookup, scatter.source, /*accumulate=*/true});
  move_elements(sums, scatter.target);
}

/// Where whole slices move between `table` and `slices`, and these run different ways in memory:
/// room for the slices, laid out like the table.
Tensor room_along(const Tensor& table, const prim::Lookup& lookup, const Tensor& slices) {
  if (!lookup.index.layout().repeats_elements()) return {};
  const Tensor model = table.alias({slices.shape(), table.strides()});
  return runs_across(slices, model) ? empty_along(model, slices.dtype()) : Tensor();
}

bool needs_fixed_order(const Tensor& target, bool accumulate) {
  return are_deterministic_algorithms_enabled() && (!accumulate || is_floating(target.dtype()));
}

}  // namespace

void run(Launcher& gpu, const prim::IndexedMap& work) {
  if (work.shape().numel() == 0) return;
  if (work.scatter && needs_fixed_order(work.map.outputs[0], work.accumulate))
    return work.with_parts([&](const auto& part) { run(gpu, part); });
  const IndexedLoop plan(work);
  const std::optional<int> sorted_dim = dim_to_sort(work, plan);
  if (const int64_t copies = copies_for(work); work.scatter && !sorted_dim && copies > 1)
    return add_through_copies(gpu, work, work.scatter->dim, copies);
  launch_indexed(gpu, work, plan, sorted_dim);
}

void run(Launcher& gpu, const prim::Gather& gather) {
  const Tensor room = room_along(gather.source, gather.lookup, gather.out);
  if (!room.defined()) return run(gpu, prim::IndexedMap::of(gather));
  run(gpu, prim::IndexedMap::of(prim::Gather{gather.source, gather.lookup, room}));
  run(gpu, prim::Map{value_of(room), {gather.out}});
}

void run(Launcher& gpu, const prim::Scatter& scatter) {
  if (scatter.lookup.index.numel() == 0) return;
  if (scatter.accumulate && is_half(scatter.target.dtype())) return add_to_halves(gpu, scatter);
  if (needs_fixed_order(scatter.target, scatter.accumulate)) return scatter_in_order(gpu, scatter);
  prim::IndexedMap work = prim::IndexedMap::of(scatter);
  if (const Tensor room = room_along(scatter.target, scatter.lookup, scatter.source);
      room.defined()) {
    run(gpu, prim::Map{work.map.formula, {room}});
    work.map.formula = value_of(room);
  }
  run(gpu, work);
}

}  // namespace mezzo::cuda

#include <limits>

#include "mezzo/cuda/jit/epilogue.h"
#include "mezzo/cuda/jit/loop_arguments.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/pool/box_filter.h"
#include "mezzo/cuda/primitives.h"

namespace mezzo::cuda {
namespace {

using prim::Window;
using Kind = Window::Kind;

/// The name of a window's type in cuda/pool/windows.cuh.
std::string window_type(const Window& w, const std::string& types) {
  if (w.kind == Kind::kAdaptive) return concat("Adaptive<", types, '>');
  if (w.kind == Kind::kSliding) {
    return concat("Sliding<", types, ", ", w.size, ", ", w.stride, ", ", w.padding, ", ",
                  w.dilation, ", ", w.counts_padding, '>');
  }
  const int taps = 1 << (static_cast<int>(w.kind) - static_cast<int>(Kind::kNearest));
  return concat("Interpolating<", types, ", ", taps, ", ", w.centred, '>');
}

/// Whether runs of `lanes` channels can be moved as aligned packs.
bool holds_packs(const Tensor& x, int lanes) {
  if (!x.defined()) return true;
  const auto first = static_cast<int64_t>(address_of(x)) / size_of(x.dtype());
  bool holds = x.stride(1) == 1 && x.size(1) % lanes == 0 && first % lanes == 0;
  for (int d : {0, 2, 3, 4}) holds = holds && (x.size(d) == 1 || x.stride(d) % lanes == 0);
  return holds;
}

bool needs_wide_offsets(const Tensor& x) {
  // With room to spare, for the positions of windows that overhang the volume.
  return x.defined() &&
         std::max(x.numel(), x.layout().span()) > std::numeric_limits<int32_t>::max() / 2;
}

/// The channels that each thread makes.
int lanes_for(const std::array<Tensor, 3>& tensors) {
  int lanes = static_cast<int>(kWidestAccess / size_of(tensors[0].dtype()));
  for (const Tensor& x : tensors) {
    while (lanes > 1 && !holds_packs(x, lanes)) lanes /= 2;
  }
  return lanes;
}

/// Launches `kernel`<Site, element type, compute type, `options`> of `header`, over `sites`.
template <class Primitive>
void launch(Launcher& gpu, const char* header, const char* kernel, const Primitive& work,
            const Tensor& positions, const std::string& options, const Shape& sites) {
  const std::array tensors = {work.source, work.target, positions};
  const DType dtype = work.target.dtype();
  const bool channels_last = work.target.stride(1) == 1;
  const bool wide = std::ranges::any_of(tensors, needs_wide_offsets);
  const int lanes = lanes_for(tensors);

  KernelKey key(kernel, dtype, channels_last, wide, lanes);
  for (const Window& w : work.windows)
    key.add(w.kind, w.size, w.stride, w.padding, w.dilation, w.counts_padding, w.centred);
  key.add_text(options);
  const auto source = [&] {
    const std::string real = source_type(dtype == kFloat64 ? kFloat64 : kFloat32);
    std::string site = concat("Site<", index_type(wide), ", ", lanes, ", ", channels_last);
    for (const Window& window : work.windows)
      site += ", " + window_type(window, concat(index_type(wide), ", ", real));
    return KernelSource{include(header), concat(kernel, '<', site, ">, ", source_type(dtype), ", ",
                                                real, ", ", options, '>')};
  };

  Arguments arguments;
  const Tensor &input = tensors[work.backward ? 1 : 0], &output = tensors[work.backward ? 0 : 1];
  for (int a = 0; a < prim::kVolumeAxes; ++a)
    arguments.add(input.size(a + 2), output.size(a + 2), work.windows[a].scale);
  const auto in_loop_order = [&](Shape values) {
    if (channels_last) std::rotate(values.begin() + 1, values.begin() + 2, values.end());
    return values;
  };
  add_sizes(arguments, {in_loop_order(sites)}, lanes);
  for (const Tensor& tensor : tensors) {
    const Tensor& x = tensor.defined() ? tensor : work.target;
    add_slot(arguments, x, in_loop_order(x.strides()), kInt64);
  }
  const int64_t threads = sites.numel() / lanes;
  gpu.launch(key, source, {blocks_for(threads)}, arguments.add(threads));
}

/// The target's shape in cells of cuda/pool/max_pool.cuh, if one's windows fit in registers.
std::optional<Shape> cells_of(const prim::MaxPool& pool) {
  constexpr int64_t kMostOfCell = 8;
  if (pool.positions.dtype() != kUInt8 || pool.target.numel() == 0) return std::nullopt;
  Shape cells = pool.target.shape();
  int64_t inputs = 1, windows = 1;
  for (int a = 0; a < prim::kVolumeAxes; ++a) {
    const Window& w = pool.windows[a];
    inputs *= w.stride;
    windows *= (w.size - 1) * w.dilation / w.stride + 1;
    if (std::max(inputs, windows) > kMostOfCell) return std::nullopt;
    cells[a + 2] = ceil_div(cells[a + 2] + w.padding, w.stride);
  }
  return cells;
}

/// Bfloat16 has comparisons of its own from Hopper on.
bool compares_pairs(const Launcher& gpu, const prim::MaxPool& pool) {
  const DType dtype = pool.source.dtype();
  return (dtype == kFloat16 || (dtype == kBFloat16 && gpu.architecture() >= 90)) &&
         (!pool.positions.defined() || pool.positions.dtype() == kUInt8) &&
         lanes_for({pool.source, pool.target, pool.positions}) > 1;
}

}  // namespace

void run(Launcher& gpu, const prim::Resample& resample) {
  const bool wide = needs_wide_offsets(resample.source) || needs_wide_offsets(resample.target);
  if (launch_box_filter(gpu, resample, wide)) return;
  launch(gpu, "pooling.cuh", "resample", resample, {},
         (resample.backward ? "true, " : "false, ") + std::to_string(resample.common_divisor()),
         resample.target.shape());
}

void run(Launcher& gpu, const prim::Resample& pool, const prim::Region& region) {
  prim::Resample in_place = pool;
  in_place.target = region.stored[0];
  const bool wide = needs_wide_offsets(pool.source) || needs_wide_offsets(pool.target);
  if (launch_box_filter(gpu, in_place, wide, epilogue_of(region))) return;
  run(gpu, pool);
  run_epilogue_apart(gpu, region);
}

void run(Launcher& gpu, const prim::MaxPool& pool) {
  const bool has_positions = pool.positions.defined();
  std::string options = source_type(has_positions ? pool.positions.dtype() : kInt64);
  if (!pool.backward) options += has_positions ? ", true" : ", false";
  const std::optional<Shape> cells = pool.backward ? cells_of(pool) : std::nullopt;
  const char* kernel = compares_pairs(gpu, pool) ? "max_pool_in_pairs" : "max_pool";
  if (pool.backward) kernel = cells ? "max_pool_backward_by_cells" : "max_pool_backward";
  launch(gpu, "max_pool.cuh", kernel, pool, pool.positions, options,
         cells.value_or(pool.target.shape()));
}

}  // namespace mezzo::cuda

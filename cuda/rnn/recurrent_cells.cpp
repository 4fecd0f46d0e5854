#include <atomic>
#include <limits>

#include "mezzo/core/copy.h"
#include "mezzo/core/services/cell_loop_choice.h"
#include "mezzo/cuda/jit/sizes.h"
#include "mezzo/cuda/primitives.h"
#include "mezzo/cuda/rnn/recurrent_division.h"
#include "mezzo/lowering/stepwise_recurrence.h"

namespace mezzo::cuda {
namespace {

using prim::CellLayers;
using prim::RecurrentStack;

bool is_at_multiple(const Tensor& x, uintptr_t bytes) { return address_of(x) % bytes == 0; }

/// A kernel's arguments, and the copies that some of them had to become.
class LoopArguments {
 public:
  explicit LoopArguments(const CellLayers& layers) {
    words.add(layers.stack.steps, layers.stack.batch, layers.reverse, layers.lengths,
              layers.previous, layers.cells, layers.gates);
    for (const Tensor& weight : layers.weights) add_input(weight);
  }

  /// Contiguous, and aligned for loads of `bytes`.
  void add_input(const Tensor& x, uintptr_t bytes = 16) {
    const bool is_ready = !x.defined() || (x.is_contiguous() && is_at_multiple(x, bytes));
    words.add(is_ready ? x : new_copy(x));
  }

  /// With the strides of its steps and sequences.
  void add_strided_input(const Tensor& x) {
    if (!x.defined()) {
      words.add(x, 0, 0);
      return;
    }
    const bool has_whole_pairs =
        x.size(2) % 2 == 1 ||
        (is_at_multiple(x, 4) && x.stride(0) % 2 == 0 && x.stride(1) % 2 == 0);
    const Tensor ready = x.stride(2) == 1 && has_whole_pairs ? x : new_copy(x);
    words.add(ready, ready.stride(0), ready.stride(1));
  }

  Arguments words;

 private:
  Tensor new_copy(const Tensor& x) {
    copies_.push_back(empty(x.shape(), x.dtype(), x.device()));
    copy(copies_.back(), x);
    return copies_.back();
  }

  Tensors copies_;
};

std::string cell_shape(const RecurrentStack& stack) {
  return concat("CellShape<", source_type(stack.dtype), ", ", static_cast<int>(stack.cell), ", ",
                stack.hidden_size, ", ", stack.layers, '>');
}

const char* suffix(CellPass pass) { return pass == CellPass::kForward ? "" : "_backward"; }

/// Whether each layer gets blocks of its own, which takes a launch more.
bool overlaps_layers(const RecurrentStack& stack) {
  constexpr int64_t kFewSteps = 4;
  return stack.layers > 1 && stack.steps > kFewSteps;
}

/// What passes between overlapping layers must start as recurrent_exchange.cuh's kAbsent.
void mark_absent(const RecurrentStack& stack, const Tensor& between) {
  if (!overlaps_layers(stack)) return;
  const int64_t bytes = between.numel() * size_of(between.dtype());
  const Layout layout{{bytes}, {1}, between.layout().offset * size_of(between.dtype())};
  fill({between.storage(), kUInt8, layout}, 0xFF);
}

/// `x_type` is that of the input, or of its gradient.
void launch_narrow(Launcher& gpu, const CellLayers& layers, CellPass pass, DType x_type,
                   const Arguments& arguments) {
  constexpr int64_t kUnitsOfWarp = 16;
  const RecurrentStack& stack = layers.stack;
  const bool overlap = overlaps_layers(stack);
  const auto blocks_of = [&](int64_t sequences) {
    return round_up(stack.batch, sequences) / sequences * (overlap ? stack.layers : 1);
  };
  // Fewer sequences shorten a block's steps, but more blocks must then load the weights.
  const int64_t sequences = blocks_of(4) <= gpu.multiprocessors() ? 4 : 8;
  const int64_t inputs = layers.multiplies_input() ? stack.input_size : 0;
  const auto source = [&] {
    const std::string cells = cell_shape(stack);
    return KernelSource{
        include(concat("recurrent_narrow", suffix(pass), ".cuh").c_str()),
        concat("narrow_cells", suffix(pass), '<', cells, ", NarrowBlock<", cells, ", ", inputs,
               ", ", sequences / 4, ", ", overlap, '>', ", ", source_type(x_type), '>')};
  };
  gpu.launch(KernelKey("narrow_cells", pass, stack.dtype, stack.cell, stack.hidden_size,
                       stack.layers, inputs, sequences, overlap, x_type),
             source,
             {.blocks = blocks_of(sequences),
              .threads = static_cast<int>(2 * round_up(stack.hidden_size, kUnitsOfWarp))},
             arguments);
}

/// Falls when a cooperative launch is refused, as it is where a process has only part of a GPU.
std::atomic<int64_t> most_cooperating_blocks = std::numeric_limits<int64_t>::max();

std::optional<Division> division_of(const Launcher& gpu, const RecurrentStack& stack,
                                    CellPass pass) {
  return divide_layer({stack.gates(), stack.hidden_size, stack.batch, pass,
                       std::min<int64_t>(gpu.multiprocessors(), most_cooperating_blocks),
                       gpu.most_shared_bytes()});
}

void launch_wide(Launcher& gpu, const RecurrentStack& stack, CellPass pass,
                 const Division& division, const Arguments& arguments) {
  const auto source = [&] {
    return KernelSource{include("recurrent_wide.cuh"),
                        concat("wide_cells", suffix(pass), '<', cell_shape(stack), ", Division<",
                               division.slice, ", ", division.batch_tiles, ", ", division.warps,
                               ", ", division.tiles_in_registers, ">>")};
  };
  gpu.launch(
      KernelKey("wide_cells", pass, stack.dtype, stack.cell, stack.hidden_size, division.slice,
                division.batch_tiles, division.warps, division.tiles_in_registers),
      source, division.grid, arguments);
}

bool try_launch_wide(Launcher& gpu, const RecurrentStack& stack, CellPass pass,
                     const Arguments& arguments) {
  while (const std::optional<Division> division = division_of(gpu, stack, pass)) {
    try {
      launch_wide(gpu, stack, pass, *division, arguments);
      return true;
    } catch (const Error& error) {
      if (!std::string_view(error.what())
               .ends_with(cudaGetErrorString(cudaErrorCooperativeLaunchTooLarge)))
        throw;
      most_cooperating_blocks = division->grid.blocks * division->grid.layers / 2;
    }
  }
  return false;
}

bool try_launch(Launcher& gpu, const CellLayers& layers, CellPass pass, DType x_type,
                Arguments& arguments) {
  if (!is_half(layers.stack.dtype)) return false;
  arguments.add(gpu.counters());
  if (!is_narrow(layers.stack)) return try_launch_wide(gpu, layers.stack, pass, arguments);
  launch_narrow(gpu, layers, pass, x_type, arguments);
  return true;
}

}  // namespace

bool has_cell_kernels(const Launcher& gpu, const RecurrentStack& stack) {
  const int64_t rows = stack.layers * stack.steps * stack.batch;
  if (!is_half(stack.dtype) || rows > std::numeric_limits<int32_t>::max()) return false;
  if (is_narrow(stack)) return true;
  return division_of(gpu, stack, CellPass::kForward) &&
         (!stack.training || division_of(gpu, stack, CellPass::kBackward));
}

void run(Launcher& gpu, const prim::CellLoop& forward) {
  mark_absent(forward.layers.stack, forward.between);
  LoopArguments arguments(forward.layers);
  arguments.add_input(forward.x);
  arguments.add_input(forward.h0, 4);
  arguments.add_input(forward.c0, 4);
  arguments.words.add(forward.between, forward.y, forward.hn, forward.cn);
  if (!try_launch(gpu, forward.layers, CellPass::kForward, forward.x.dtype(), arguments.words))
    stepwise::run(forward);
}

void run(Launcher& gpu, const prim::CellLoopBackward& backward) {
  const RecurrentStack& stack = backward.layers.stack;
  const Tensor between =
      stack.layers > 1 ? empty({stack.layers - 1, stack.steps, stack.batch, stack.hidden_size},
                               stack.dtype, backward.dx_gates.device())
                       : Tensor();
  mark_absent(stack, between);
  LoopArguments arguments(backward.layers);
  arguments.add_strided_input(backward.dy);
  arguments.add_input(backward.dhn, 4);
  arguments.add_input(backward.dcn, 4);
  arguments.words.add(backward.dx_gates, backward.dh_gates, between, backward.dx, backward.dh0,
                      backward.dc0);
  const DType x_type = backward.dx.defined() ? backward.dx.dtype() : stack.dtype;
  if (!try_launch(gpu, backward.layers, CellPass::kBackward, x_type, arguments.words))
    stepwise::run(backward);
}

}  // namespace mezzo::cuda

#include "mezzo/cuda/attention/flash_attention.h"

#include "mezzo/cuda/attention/attention_arguments.h"
#include "mezzo/cuda/jit/tma.h"

namespace mezzo::cuda::flash_attention {
namespace {

// As in cuda/attention/flash_attention.cuh, and in its backward pass.
constexpr int64_t kSide = 64, kMostQueries = 2048;
constexpr Grid kForwardGrid = {.threads = 128, .shared_bytes = 51 << 10},
               kBackwardGrid = {.threads = 384, .shared_bytes = 220 << 10};

Arguments squares_of(const Launcher& gpu, const Tensor& heads) {
  return gpu.box_map(heads, {1, 1, kSide, kSide}, {1, 1, 1, 1});
}

Arguments tensor_maps(const Launcher& gpu, const prim::AttentionInputs& inputs) {
  return Arguments().add(squares_of(gpu, inputs.query), squares_of(gpu, inputs.key),
                         squares_of(gpu, inputs.value));
}

void launch(Launcher& gpu, const char* name, const prim::AttentionInputs& inputs, Grid grid,
            Arguments arguments) {
  const Tensor& mask = inputs.mask;
  const DType dtype = inputs.query.dtype(), mask_dtype = mask.defined() ? mask.dtype() : dtype;
  const bool drops = inputs.dropout_p > 0;
  const auto source = [&] {
    return KernelSource{include(concat(name, ".cuh").c_str()),
                        concat(name, "<FlashForm<", source_type(dtype), ", ",
                               mask.defined() ? source_type(mask_dtype) : "NoMask", ", ",
                               inputs.is_causal, ", ", drops, ">, ", grid.shared_bytes, '>')};
  };
  align_like_tensor_maps(arguments);
  gpu.launch(KernelKey(name, dtype, mask.defined(), mask_dtype, inputs.is_causal, drops), source,
             grid, arguments);
}

}  // namespace

bool suits(const Launcher& gpu, const prim::AttentionInputs& inputs) {
  const int64_t features = inputs.query.size(3), heads = inputs.sequences() * inputs.heads();
  // In the backward pass a block takes whole heads, so they must keep most multiprocessors busy.
  return gpu.architecture() == 90 && is_half(inputs.query.dtype()) && !inputs.is_packed() &&
         features % 8 == 0 && features <= kSide && inputs.value.size(3) == features &&
         inputs.heads_in_group() == 1 && !masks_each_query(inputs) && inputs.scale > 0 &&
         inputs.queries() <= kMostQueries &&
         3 * heads >= 2 * round_up(heads, gpu.multiprocessors()) &&
         heads * std::max(inputs.queries(), inputs.keys()) < int64_t{1} << 30;
}

void run(Launcher& gpu, const prim::Attention& forward) {
  const prim::AttentionInputs& inputs = forward.inputs;
  Grid grid = kForwardGrid;
  grid.blocks = inputs.sequences() * inputs.heads() * ceil_div(inputs.queries(), kSide);
  launch(gpu, "flash_attention", inputs, grid,
         tensor_maps(gpu, inputs).add(inputs.query.size(3), arguments_of(forward)));
}

void run(Launcher& gpu, const prim::AttentionBackward& backward) {
  const prim::AttentionInputs& inputs = backward.inputs;
  const int64_t heads = inputs.sequences() * inputs.heads();
  Grid grid = kBackwardGrid;
  grid.blocks = ceil_div(heads, ceil_div(heads, gpu.multiprocessors()));
  const int64_t queries = grid.blocks * round_up(inputs.queries(), kSide);
  const Tensor dquery_sums = empty({queries, kSide}, kFloat32, inputs.query.device());
  launch(gpu, "flash_attention_backward", inputs, grid,
         tensor_maps(gpu, inputs)
             .add(squares_of(gpu, backward.doutput), inputs.query.size(3), dquery_sums,
                  arguments_of(backward)));
}

}  // namespace mezzo::cuda::flash_attention

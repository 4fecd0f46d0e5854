#include "mezzo/cuda/attention/short_attention.h"

#include <cmath>

namespace mezzo::cuda::short_attention {
namespace {

using prim::AttentionInputs;

constexpr int64_t kMostPlaces = 128, kMostFeatures = 128;

/// The tokens that a block has room for. Lengths are arguments, so two kernels serve them all.
int64_t room(const AttentionInputs& inputs) {
  return round_up(std::max(inputs.queries(), inputs.keys()), kMostPlaces / 2);
}

/// As cuda/attention/attention_tiles.cuh lays a tile out.
int64_t tile_bytes(const AttentionInputs& inputs, int64_t columns) {
  return room(inputs) * (round_up(columns, 16) + 8) * size_of(inputs.query.dtype());
}

int64_t backward_bytes(const AttentionInputs& inputs, bool is_compact) {
  const int64_t head = tile_bytes(inputs, inputs.query.size(3)),
                scores = tile_bytes(inputs, room(inputs));
  return std::max(5 * head, (is_compact ? 3 : 4) * head + scores);
}

bool backward_fits(const Launcher& gpu, const AttentionInputs& inputs, bool is_compact) {
  constexpr int64_t kStaticBytes = 4 << 10;
  return backward_bytes(inputs, is_compact) + kStaticBytes <= gpu.most_shared_bytes();
}

Arguments strided(const Tensor& x) {
  Arguments arguments;
  arguments.add(x);
  for (int d = 0; d < 3; ++d) arguments.add(x.defined() ? x.stride(d) : 0);
  return arguments;
}

Arguments forward_arguments(const AttentionInputs& inputs, const Tensor& output,
                            const Tensor& log_sums) {
  // Noise is the top 24 bits of a word, as a fraction, and is compared in float32.
  const double least_kept = std::ceil(static_cast<float>(inputs.dropout_p) * 0x1p24) * 0x1p8;
  Arguments arguments;
  arguments.add(strided(inputs.query), strided(inputs.key), strided(inputs.value),
                strided(inputs.mask), inputs.mask.defined() ? inputs.mask.stride(3) : 0);
  arguments.add(inputs.starts, inputs.sequences(), inputs.heads(), inputs.queries(), inputs.keys(),
                inputs.query.size(2), inputs.scale, 1 / (1 - inputs.dropout_p));
  arguments.add(inputs.noise.tensor, inputs.noise.scalar.to<int64_t>(),
                static_cast<int64_t>(std::min(least_kept, 0x1p32 - 1)), strided(output), log_sums);
  return arguments;
}

void launch(Launcher& gpu, const char* name, const AttentionInputs& inputs, int64_t shared_bytes,
            const Arguments& arguments, bool is_compact = false) {
  const Tensor& mask = inputs.mask;
  const DType dtype = inputs.query.dtype(), mask_dtype = mask.defined() ? mask.dtype() : dtype;
  const int64_t features = inputs.query.size(3), tokens = room(inputs);
  const bool mask_varies = mask.defined() && mask.size(2) > 1 && mask.stride(2) != 0,
             drops = inputs.dropout_p > 0;
  const auto source = [&] {
    return KernelSource{include(concat(name, ".cuh").c_str()),
                        concat(name, "<Form<", source_type(dtype), ", ",
                               mask.defined() ? source_type(mask_dtype) : "NoMask", ", ", features,
                               ", ", tokens, ", ", mask_varies, ", ", inputs.is_causal, ", ", drops,
                               is_compact ? ">, true>" : ">>")};
  };
  const int64_t blocks = (inputs.sequences() + (inputs.is_packed() ? 1 : 0)) * inputs.heads();
  gpu.launch(
      KernelKey(name, dtype, mask.defined(), mask_dtype, features, tokens, mask_varies,
                inputs.is_causal, drops, is_compact),
      source,
      {.blocks = blocks, .threads = static_cast<int>(2 * tokens), .shared_bytes = shared_bytes},
      arguments);
}

}  // namespace

bool suits(const Launcher& gpu, const AttentionInputs& inputs) {
  const int64_t features = inputs.query.size(3);
  return is_half(inputs.query.dtype()) && room(inputs) <= kMostPlaces && features % 8 == 0 &&
         features <= kMostFeatures && inputs.value.size(3) == features &&
         backward_fits(gpu, inputs, /*is_compact=*/true);
}

void run(Launcher& gpu, const prim::Attention& forward) {
  const AttentionInputs& inputs = forward.inputs;
  launch(gpu, "short_attention", inputs, 3 * tile_bytes(inputs, inputs.query.size(3)),
         forward_arguments(inputs, forward.output, forward.log_sums));
}

void run(Launcher& gpu, const prim::AttentionBackward& backward) {
  Arguments arguments = forward_arguments(backward.inputs, backward.output, backward.log_sums);
  arguments.add(strided(backward.doutput), strided(backward.dquery), strided(backward.dkey),
                strided(backward.dvalue));
  const bool is_compact = !backward_fits(gpu, backward.inputs, /*is_compact=*/false);
  launch(gpu, "short_attention_backward", backward.inputs,
         backward_bytes(backward.inputs, is_compact), arguments, is_compact);
}

}  // namespace mezzo::cuda::short_attention

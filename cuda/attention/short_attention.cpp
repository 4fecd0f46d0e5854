#include "mezzo/cuda/attention/short_attention.h"

#include "mezzo/cuda/attention/attention_arguments.h"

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

void launch(Launcher& gpu, const char* name, const AttentionInputs& inputs, int64_t shared_bytes,
            const Arguments& arguments, bool is_compact = false) {
  const Tensor& mask = inputs.mask;
  const DType dtype = inputs.query.dtype(), mask_dtype = mask.defined() ? mask.dtype() : dtype;
  const int64_t features = inputs.query.size(3), tokens = room(inputs);
  const bool mask_varies = masks_each_query(inputs), drops = inputs.dropout_p > 0;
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
         arguments_of(forward));
}

void run(Launcher& gpu, const prim::AttentionBackward& backward) {
  const bool is_compact = !backward_fits(gpu, backward.inputs, /*is_compact=*/false);
  launch(gpu, "short_attention_backward", backward.inputs,
         backward_bytes(backward.inputs, is_compact), arguments_of(backward), is_compact);
}

}  // namespace mezzo::cuda::short_attention

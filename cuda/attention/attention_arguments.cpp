#include "mezzo/cuda/attention/attention_arguments.h"

#include <cmath>

namespace mezzo::cuda {
namespace {

Arguments strided_heads(const Tensor& x) {
  Arguments arguments;
  arguments.add(x);
  for (int d = 0; d < 3; ++d) arguments.add(x.defined() ? x.stride(d) : 0);
  return arguments;
}

}  // namespace

Arguments arguments_of(const prim::Attention& forward) {
  const auto& [inputs, output, log_sums] = forward;
  // Noise is the top 24 bits of a word, as a fraction, and is compared in float32.
  const double least_kept = std::ceil(static_cast<float>(inputs.dropout_p) * 0x1p24) * 0x1p8;
  Arguments arguments;
  arguments.add(strided_heads(inputs.query), strided_heads(inputs.key), strided_heads(inputs.value),
                strided_heads(inputs.mask), inputs.mask.defined() ? inputs.mask.stride(3) : 0);
  arguments.add(inputs.starts, inputs.sequences(), inputs.heads(), inputs.queries(), inputs.keys(),
                inputs.query.size(2), inputs.scale, 1 / (1 - inputs.dropout_p));
  arguments.add(inputs.noise.tensor, inputs.noise.scalar.to<int64_t>(),
                static_cast<int64_t>(std::min(least_kept, 0x1p32 - 1)), strided_heads(output),
                log_sums);
  return arguments;
}

Arguments arguments_of(const prim::AttentionBackward& backward) {
  Arguments arguments =
      arguments_of(prim::Attention{backward.inputs, backward.output, backward.log_sums});
  arguments.add(strided_heads(backward.doutput), strided_heads(backward.dquery),
                strided_heads(backward.dkey), strided_heads(backward.dvalue),
                strided_heads(backward.dproducts));
  return arguments;
}

}  // namespace mezzo::cuda

#include "mezzo/core/primitives.h"
#include "mezzo/profiler/work.h"

namespace mezzo::profiler {
namespace {

struct Gemms {
  int64_t multiplications = 0;
  DType dtype = kFloat32;
  bool allows_tf32 = false;
  /// The sizes along which the operands' memory runs.
  Shape row_sizes;
  bool suits_tensor_cores = true;
};

int64_t row_size(const Tensor& matrix) { return matrix.size(matrix.stride(-1) == 1 ? -1 : -2); }

Gemms gemms_of(const prim::Matmul& gemm) {
  return {gemm.out.numel() * gemm.a.size(-1),
          gemm.a.dtype(),
          gemm.allow_tf32,
          {row_size(gemm.a), row_size(gemm.b), gemm.out.size(-1)}};
}

Gemms gemms_of(const prim::MatmulAndMap& fused) { return gemms_of(fused.gemm); }

Gemms gemms_of(const prim::TallGemms& batch) {
  return {batch.multiplications(), batch.gemms[0].left.dtype()};
}

/// Each of the three passes makes the same multiplications.
Gemms gemms_of(const prim::Convolution& convolution) {
  return {convolution.multiplications(),
          convolution.input.dtype(),
          convolution.allow_tf32,
          {convolution.weight.size(1), convolution.output.size(1) / convolution.geometry.groups}};
}

/// With the weights of all layers, less the first one's for the input unless that is included.
Gemms gemms_of(const prim::RecurrentStack& stack, bool includes_input) {
  const int64_t inputs =
      (includes_input ? stack.input_size : 0) + (2 * stack.layers - 1) * stack.hidden_size;
  return {stack.steps * stack.batch * stack.gates() * stack.hidden_size * inputs, stack.dtype,
          stack.allow_tf32};
}

/// A packed batch counts as if each of its sequences were the longest.
Gemms gemms_of(const prim::AttentionInputs& inputs) {
  const int64_t queries = inputs.query.numel() / inputs.query.size(-1);
  return {queries * inputs.keys() * (inputs.query.size(-1) + inputs.value.size(-1)),
          inputs.query.dtype()};
}

/// A backward pass that makes the gradients of both operands of each GEMM.
Gemms twice(Gemms gemms) {
  gemms.multiplications *= 2;
  return gemms;
}

Gemms gemms_of(const prim::Recurrence& p) { return gemms_of(p.stack, true); }
Gemms gemms_of(const prim::RecurrenceBackward& p) { return twice(gemms_of(p.stack, true)); }
Gemms gemms_of(const prim::Attention& p) { return gemms_of(p.inputs); }
Gemms gemms_of(const prim::AttentionBackward& p) { return twice(gemms_of(p.inputs)); }

Gemms gemms_of(const prim::SingleQueryAttention& attention) {
  Gemms both = gemms_of(attention.score);
  both.multiplications += gemms_of(attention.blend).multiplications;
  return both;
}

/// The logits, and the input's gradient.
Gemms gemms_of(const prim::LinearLoss& loss) {
  return {loss.multiplications(), loss.inputs.input.dtype()};
}
/// As in attention, working the logits out again does not count.
Gemms gemms_of(const prim::LinearLossBackward& backward) {
  return {backward.inputs.multiplications(), backward.inputs.input.dtype()};
}

Gemms gemms_of(const prim::NearestCode& search) {
  return {.multiplications = search.nearest.numel() * search.codes.numel(),
          .suits_tensor_cores = false};
}

Gemms gemms_of(const prim::CellLoop& loop) {
  return gemms_of(loop.layers.stack, loop.layers.multiplies_input());
}

/// The weights' gradients are GEMMs of their own.
Gemms gemms_of(const prim::CellLoopBackward& loop) {
  return gemms_of(loop.layers.stack, loop.dx.defined());
}

}  // namespace

void count_gemms(const Primitive& primitive, Work& work) {
  const Gemms gemms = std::visit(
      [](const auto& specific) {
        if constexpr (requires { gemms_of(specific); }) return gemms_of(specific);
        return Gemms();
      },
      primitive);
  if (gemms.multiplications == 0) return;
  if (gemms.suits_tensor_cores) work.kind = Work::Kind::kProduct;
  work.flops = 2 * gemms.multiplications;
  work.dtype = gemms.dtype;
  work.allows_tf32 = gemms.allows_tf32;
  constexpr int64_t kRowBytes = 16;
  for (const int64_t size : gemms.row_sizes) {
    if (size * size_of(gemms.dtype) % kRowBytes != 0)
      work.awkward_size = std::max(work.awkward_size, size);
  }
}

}  // namespace mezzo::profiler

#include "mezzo/lowering/regions.h"

#include "mezzo/core/channels_last.h"
#include "mezzo/core/views.h"
#include "mezzo/lowering/relocation.h"
#include "mezzo/lowering/substitution.h"

namespace mezzo {
namespace {

/// Whether the epilogue stores one value for each of the anchor's, laid out alike.
bool mirrors_subject(const prim::Region& region) {
  const Tensor& subject = region.subject();
  return region.stored.size() == 1 && region.column_sums.empty() &&
         lie_alike(region.stored[0], subject) &&
         region.epilogue.compute == compute_type(subject.dtype());
}

bool suits_anchor(const prim::Matmul& gemm, const prim::Region& region) {
  // A smaller result passes through the cache, and its map is better batched with others.
  constexpr int64_t kLeastResults = 1 << 18;
  const bool suits_own_kernel = gemm.out.dim() == 2 && is_half(gemm.out.dtype()) &&
                                gemm.out.numel() >= kLeastResults &&
                                region.epilogue.compute == kFloat32;
  return !gemm.accumulate && gemm.out.is_contiguous() &&
         (suits_own_kernel || is_rectified_gemm(region));
}

/// Whether it computes in float32, from tensors and numbers alone.
bool is_plain(const Formula& formula) {
  return formula.compute == kFloat32 && std::ranges::all_of(formula.operands, [](const Operand& x) {
           return x.is_tensor() || x.kind == Operand::Kind::kScalar;
         });
}

bool suits_anchor(const prim::Convolution& convolution, const prim::Region& region) {
  const bool is_general = takes_sums(convolution) && is_plain(region.epilogue);
  if (!region.has_prologue()) return is_general || suits_volume_kernels(region);
  return is_general && is_wide_convolution(convolution) && convolution.is_pointwise() &&
         is_plain(region.prologue.formula);
}

bool suits_anchor(const prim::Resample& pool, const prim::Region& region) {
  return pool.is_small_box() && channels_last::is_packed(pool.source) &&
         channels_last::is_packed(pool.target) && suits_volume_kernels(region);
}

bool suits_anchor(const prim::CrossEntropy& loss, const prim::Region& region) {
  return region.column_sums.empty() && !loss.has_many_short_rows();
}

}  // namespace

bool is_wide_convolution(const prim::Convolution& convolution) {
  constexpr int64_t kLeastChannels = 32, kMultiple = 8;
  const int64_t inputs = convolution.input.size(1), outputs = convolution.output.size(1);
  // A pointwise one waits for memory, so the zeros that fill up its narrow side cost nothing.
  const int64_t least_of_side = convolution.is_pointwise() ? kLeastChannels / 2 : kLeastChannels;
  return is_half(convolution.input.dtype()) && convolution.geometry.groups == 1 &&
         std::max(inputs, outputs) >= kLeastChannels &&
         std::min(inputs, outputs) >= least_of_side && (inputs | outputs) % kMultiple == 0;
}

bool is_depthwise_on_images(const prim::Convolution& convolution) {
  constexpr int64_t kLeastChannels = 16;
  const auto& [stride, padding, dilation, groups] = convolution.geometry;
  return convolution.is_depthwise() && groups >= kLeastChannels && dilation == Shape{1, 1, 1} &&
         convolution.weight.size(2) == 1 && stride[0] == 1 && padding[0] == 0;
}

bool takes_sums(const prim::Convolution& convolution) {
  return is_wide_convolution(convolution) ||
         (is_half(convolution.input.dtype()) && is_depthwise_on_images(convolution));
}

bool suits_volume_kernels(const prim::Region& region) {
  const Tensor& volume = region.subject();
  // These kernels know an element's offset and its channel, but not its coordinates.
  const auto can_load = [&](const Operand& operand) {
    if (!operand.is_tensor()) return operand.kind == Operand::Kind::kScalar;
    const Tensor& x = operand.tensor;
    return (x.numel() == x.size(1) && x.is_contiguous()) || lie_alike(x, volume);
  };
  return mirrors_subject(region) && is_floating(region.stored[0].dtype()) &&
         std::ranges::all_of(region.epilogue.operands, can_load);
}

bool is_rectified_gemm(const prim::Region& region) {
  return std::holds_alternative<prim::Matmul>(region.anchor) && mirrors_subject(region) &&
         !region.keeps_subject && region.stored[0].dtype() == region.subject().dtype() &&
         region.epilogue.program == &program_of([](Expr x) { return maximum(x, 0); });
}

bool is_zero_if_ignored(const prim::CrossEntropy& loss, const Formula& epilogue) {
  const std::vector<Program::Instruction>& code = epilogue.program->code();
  const auto operand_at = [&](int at) {
    return code[at].opcode == Opcode::kInput ? &epilogue.operands[code[at].arguments[0]] : nullptr;
  };
  return std::ranges::all_of(epilogue.program->results(), [&](int at) {
    while (code[at].opcode == Opcode::kAsFloat16 || code[at].opcode == Opcode::kAsBFloat16)
      at = code[at].arguments[0];
    if (code[at].opcode != Opcode::kWhere) return false;
    const Program::Instruction &test = code[code[at].arguments[0]],
                               &chosen = code[code[at].arguments[1]];
    if (test.opcode != Opcode::kEqual || chosen.opcode != Opcode::kConstant || chosen.constant != 0)
      return false;
    const Operand *target = operand_at(test.arguments[0]), *ignored = operand_at(test.arguments[1]);
    return target != nullptr && ignored != nullptr && target->is_tensor() &&
           same_places(target->tensor, views::unsqueeze(loss.targets, 1)) &&
           same_operand(*ignored, loss.ignore_index);
  });
}

bool suits_a_kernel(const prim::Region& region) {
  return std::visit([&](const auto& anchor) { return suits_anchor(anchor, region); },
                    region.anchor);
}

}  // namespace mezzo

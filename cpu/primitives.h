#pragma once

#include "mezzo/core/primitives.h"
#include "mezzo/core/services/communicator.h"

namespace mezzo::cpu {

void run(const prim::Map& map);
void run(const prim::MapEach& each);
void run(const prim::Reduce& reduce);
void run(const prim::Matmul& matmul);
void run(const prim::Gather& gather);
void run(const prim::Scatter& scatter);
void run(const prim::IndexedMap& work);
void run(const prim::CrossEntropy& loss);
void run(const prim::CtcPaths& paths);
void run(const prim::FirstRows& bounded);

void run(const prim::Attention& forward);
void run(const prim::AttentionBackward& backward);

void run(const prim::LinearLoss& loss);
void run(const prim::LinearLossBackward& backward);

void convolve(prim::ConvolutionPass pass, const prim::Convolution& convolution);
template <prim::ConvolutionPass kPass>
void run(const prim::Convolve<kPass>& convolution) {
  convolve(kPass, convolution);
}

void run(const prim::Resample& resample);
void run(const prim::MaxPool& pool);
void run(const prim::Pad& pad);
void run(const prim::GridSample& sample);
void run(const prim::GridSampleBackward& backward);

void run(const prim::Sort& sort);
void run(const prim::Scan& scan);
void run(const prim::Nonzero& nonzero);
void run(const prim::Search& search);

void run(const prim::NearestCode& search);

inline void run(const prim::CustomKernel& kernel) {
  kernel.code->on_cpu(kernel.arguments, nullptr);
}

inline void run(const prim::Collective& collective) { collective.communicator->run(collective); }

inline void run(const prim::MapReduce& fused) {
  // The totals come first, as a stored tensor may be an operand too.
  prim::Reduce all = fused.reduce;
  all.outputs.insert(all.outputs.begin(), fused.stored.size(), empty_like(all.outputs[0]));
  run(all);
  if (!fused.stored.empty()) run(prim::Map{all.formula, fused.stored});
  if (!fused.finish.outputs.empty()) run(fused.finish);
}

inline void run(const prim::RowPasses& passes) {
  for (const prim::Reduce& reduce : passes.reductions) run(reduce);
  for (const prim::Reduce& reduce : passes.column_sums) run(reduce);
  run(passes.map);
}

inline void run(const prim::SingleQueryAttention& attention) {
  run(attention.score);
  run(attention.weigh);
  run(attention.blend);
}

void run(const prim::Quantize& work);
void run(const prim::ScaledMatmul& scaled);
inline void run(const prim::ScaledRegion& region) {
  run(region.anchor);
  run(region.epilogue);
}

inline void run(const prim::TallGemms& batch) {
  batch.with_parts([](const auto& part) { run(part); });
}

inline void run(const prim::Region& region) {
  if (region.has_prologue()) run(region.prologue);
  std::visit([](const auto& anchor) { run(anchor); }, region.anchor);
  region.with_epilogue([](const auto& epilogue) { run(epilogue); });
}

}  // namespace mezzo::cpu

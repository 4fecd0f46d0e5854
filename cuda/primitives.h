#pragma once

#include "mezzo/core/primitives.h"
#include "mezzo/core/services/communicator.h"
#include "mezzo/cuda/runtime/gpu.h"

/// The CUDA form of each primitive. Those that take a Launcher use only Mezzo's own kernels.
namespace mezzo::cuda {

void run(Launcher& gpu, const prim::Map& map);
void run(Launcher& gpu, const prim::MapEach& each);
void run(Launcher& gpu, const prim::Reduce& reduce);
void run(Launcher& gpu, const prim::Gather& gather);
void run(Launcher& gpu, const prim::Scatter& scatter);
void run(Launcher& gpu, const prim::IndexedMap& work);
void run(Launcher& gpu, const prim::CrossEntropy& loss);
void run(Launcher& gpu, const prim::Assert& check);

/// Keeps the stream busy for a while.
void spin(Launcher& gpu, int64_t cycles);

void run(Gpu& gpu, const prim::Matmul& matmul);

void run(Gpu& gpu, const prim::TallGemms& batch);

void run(Launcher& gpu, const prim::FirstRows& bounded);

void run(Gpu& gpu, const prim::Quantize& work);
void run(Gpu& gpu, const prim::ScaledMatmul& scaled);
void run(Gpu& gpu, const prim::ScaledRegion& region);

void run(Launcher& gpu, const prim::MapReduce& fused);

void run(Launcher& gpu, const prim::RowPasses& passes);

void run(Launcher& gpu, prim::Attention forward);
void run(Launcher& gpu, prim::AttentionBackward backward);

void run(Launcher& gpu, const prim::SingleQueryAttention& attention);

void run(Launcher& gpu, const prim::LinearLoss& loss);
void run(Launcher& gpu, const prim::LinearLossBackward& backward);

bool rounds_weight_gradient(Gpu& gpu, const prim::Convolution& convolution);
void convolve(Gpu& gpu, prim::ConvolutionPass pass, const prim::Convolution& convolution);
template <prim::ConvolutionPass kPass>
void run(Gpu& gpu, const prim::Convolve<kPass>& convolution) {
  convolve(gpu, kPass, convolution);
}

void run(Launcher& gpu, const prim::Resample& resample);
void run(Launcher& gpu, const prim::MaxPool& pool);
void run(Launcher& gpu, const prim::Pad& pad);
void run(Launcher& gpu, const prim::GridSample& sample);
void run(Launcher& gpu, const prim::GridSampleBackward& backward);

void run(Gpu& gpu, const prim::Region& region);
// Each of these runs the region whose anchor it is given.
void run(Gpu& gpu, const prim::Matmul& gemm, const prim::Region& region);
/// `rows_in_use` is the count of a FirstRows.
void run(Launcher& gpu, const prim::CrossEntropy& loss, const prim::Region& region,
         const Tensor& rows_in_use = {});
void run(Launcher& gpu, const prim::Resample& pool, const prim::Region& region);
void convolve(Gpu& gpu, prim::ConvolutionPass pass, const prim::Region& region);
template <prim::ConvolutionPass kPass>
void run(Gpu& gpu, const prim::Convolve<kPass>& /*convolution*/, const prim::Region& region) {
  convolve(gpu, kPass, region);
}

inline void run_epilogue_apart(Launcher& gpu, const prim::Region& region) {
  region.with_epilogue([&](const auto& epilogue) { run(gpu, epilogue); });
}

void run(Gpu& gpu, const prim::Recurrence& forward);
void run(Gpu& gpu, const prim::RecurrenceBackward& backward);
int64_t reserve_bytes(Gpu& gpu, const prim::RecurrentStack& stack);

void run(Launcher& gpu, const prim::CellLoop& forward);
void run(Launcher& gpu, const prim::CellLoopBackward& backward);
/// Whether the two above have kernels for every layer of `stack`. Others run step by step.
bool has_cell_kernels(const Launcher& gpu, const prim::RecurrentStack& stack);

void run(Launcher& gpu, const prim::Sort& sort);
void run(Launcher& gpu, const prim::Scan& scan);
void run(Launcher& gpu, const prim::Nonzero& nonzero);
void run(Launcher& gpu, const prim::Search& search);
void run(Launcher& gpu, const prim::CtcPaths& paths);

void run(Launcher& gpu, const prim::NearestCode& search);

/// Compiles and launches its source.
void run(Launcher& gpu, const prim::CustomKernel& kernel);
void run(Gpu& gpu, const prim::CustomKernel& kernel);

inline void run(Gpu& /*gpu*/, const prim::Collective& collective) {
  collective.communicator->run(collective);
}

}  // namespace mezzo::cuda

#pragma once

#include "common.cuh"

constexpr int kMostColumnSums = 4;

struct ColumnSumsArguments {
  /// [sums, parts, columns].
  const float* partials;
  int64 parts, columns;
  float* sums[kMostColumnSums];
};

/// A block takes kWidth columns of one sum. This is all latency, so each thread loads only a few.
template <int kWidth, int kThreads>
__global__ void __launch_bounds__(kThreads)
    finish_column_sums(const __grid_constant__ ColumnSumsArguments arguments) {
  wait_for_earlier_kernels();
  constexpr int kTeams = kThreads / kWidth, kTogether = 8, kWarps = kThreads / kWarp;
  const int parts = arguments.parts, columns = arguments.columns;
  const int column = blockIdx.x * kWidth + threadIdx.x % kWidth;
  const float* const own =
      arguments.partials + int64{blockIdx.y} * parts * columns + min(column, columns - 1);
  float sum = 0;
  for (int first = threadIdx.x / kWidth; first < parts; first += kTogether * kTeams) {
    float terms[kTogether];
#pragma unroll
    for (int i = 0; i < kTogether; ++i)
      terms[i] = own[int64{min(first + i * kTeams, parts - 1)} * columns];
#pragma unroll
    for (int i = 0; i < kTogether; ++i) sum += first + i * kTeams < parts ? terms[i] : 0;
  }
#pragma unroll
  for (int distance = kWidth; distance < kWarp; distance *= 2)
    sum += __shfl_xor_sync(~0U, sum, distance);
  __shared__ float of_warp[kWarps][kWidth];
  if (threadIdx.x % kWarp < kWidth) of_warp[threadIdx.x / kWarp][threadIdx.x % kWarp] = sum;
  __syncthreads();
  if (threadIdx.x >= kWidth || column >= columns) return;
#pragma unroll
  for (int warp = 1; warp < kWarps; ++warp) sum += of_warp[warp][threadIdx.x];
  arguments.sums[blockIdx.y][column] = sum;
}

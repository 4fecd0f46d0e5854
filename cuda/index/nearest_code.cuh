#pragma once

#include "common.cuh"

// A block takes kTile rows, and meets the codes kTile at a time, as a matrix product would. Each
// thread keeps the distances of kEach rows to kEach codes in registers.

constexpr int kTile = 64, kEach = 4, kSide = kTile / kEach, kThreads = kSide * kSide;

template <class Element, class T>
struct NearestCodeArguments {
  const Element* rows;
  const T* codes;
  int64* nearest;
  int64 row_count, code_count, width;
};

/// kStep columns of kTile vectors, a column at a time, with zeros past the end of the matrix.
template <class T, int kStep>
struct Tile {
  /// The extra pack spreads the stores over the banks.
  Pack<T, kEach> columns[kStep][kSide + 1];

  template <class Element>
  __device__ void load(const Element* matrix, int64 count, int64 width, int64 first, int64 column) {
    for (int i = threadIdx.x; i < kTile * kStep; i += kThreads) {
      const int vector = i / kStep, k = i % kStep;
      const bool inside = first + vector < count && column + k < width;
      columns[k][vector / kEach].values[vector % kEach] =
          inside ? convert<T>(matrix[(first + vector) * width + column + k]) : 0;
    }
  }
};

template <class Element, class T, int kStep>
__global__ void __launch_bounds__(kThreads)
    nearest_code(const __grid_constant__ NearestCodeArguments<Element, T> arguments) {
  wait_for_earlier_kernels();
  __shared__ Tile<T, kStep> rows, codes;
  const int own_rows = threadIdx.x / kSide, own_codes = threadIdx.x % kSide;
  const int64 first_row = static_cast<int64>(blockIdx.x) * kTile;
  T least[kEach];
  int nearest[kEach] = {};
  for (T& distance : least) distance = highest<T>();

  for (int first_code = 0; first_code < arguments.code_count; first_code += kTile) {
    T distances[kEach][kEach] = {};
    for (int64 column = 0; column < arguments.width; column += kStep) {
      __syncthreads();
      if (first_code == 0 || arguments.width > kStep)
        rows.load(arguments.rows, arguments.row_count, arguments.width, first_row, column);
      codes.load(arguments.codes, arguments.code_count, arguments.width, first_code, column);
      __syncthreads();
#pragma unroll
      for (int k = 0; k < kStep; ++k) {
        const Pack<T, kEach> a = rows.columns[k][own_rows], b = codes.columns[k][own_codes];
#pragma unroll
        for (int i = 0; i < kEach * kEach; ++i) {
          const T difference = a.values[i / kEach] - b.values[i % kEach];
          distances[i / kEach][i % kEach] += difference * difference;
        }
      }
    }
#pragma unroll
    for (int i = 0; i < kEach * kEach; ++i) {
      const int r = i / kEach, code = first_code + own_codes * kEach + i % kEach;
      if (code < arguments.code_count && distances[r][i % kEach] < least[r]) {
        least[r] = distances[r][i % kEach];
        nearest[r] = code;
      }
    }
  }

#pragma unroll
  for (int r = 0; r < kEach; ++r) {
    for (int mask = kSide / 2; mask > 0; mask /= 2) {
      const T distance = __shfl_xor_sync(~0U, least[r], mask);
      const int code = __shfl_xor_sync(~0U, nearest[r], mask);
      if (distance < least[r] || (distance == least[r] && code < nearest[r])) {
        least[r] = distance;
        nearest[r] = code;
      }
    }
    const int64 row = first_row + own_rows * kEach + r;
    if (own_codes == 0 && row < arguments.row_count) arguments.nearest[row] = nearest[r];
  }
}

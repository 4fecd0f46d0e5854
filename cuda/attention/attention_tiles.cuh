#pragma once

#include "tensor_cores.cuh"

// Matrices of 16-bit values in shared memory, of which a warp works on 16 rows at a time. Lanes
// hold their parts as tensor_cores.cuh describes.

/// A warp's float32 sums for [16, kColumns].
template <int kColumns>
using Sums = float[kColumns / 8][4];

/// The row and the column, within its Sums, of this lane's `sums[block][i]`.
__device__ inline int row_of(int i) { return threadIdx.x % kWarp / 4 + i / 2 * 8; }
__device__ inline int column_of(int block, int i) {
  return block * 8 + threadIdx.x % 4 * 2 + i % 2;
}

/// Rounds 16 columns of sums, for use as the left side of a GEMM.
template <class T>
__device__ void round_to_operand(unsigned (&to)[4], const float (&left)[4],
                                 const float (&right)[4]) {
  to[0] = pack_pair<T>(left[0], left[1]);
  to[1] = pack_pair<T>(left[2], left[3]);
  to[2] = pack_pair<T>(right[0], right[1]);
  to[3] = pack_pair<T>(right[2], right[3]);
}

/// The rows of one head of one sequence in global memory.
template <class T>
struct Rows {
  T* data;
  int64 stride;
  int count;
};

template <class T, int kColumns>
struct Tile {
  static constexpr int kWidth = (kColumns + 15) / 16 * 16, kSteps = kWidth / 16;
  /// The extra 16 bytes put any eight rows in different banks.
  static constexpr int kPitch = kWidth + 8;
  using Piece = Pack<T, 8>;

  T* data;

  __device__ T* at(int row, int column) const { return data + row * kPitch + column; }

  /// The block starts to copy `rows`, with zeros up to the next multiple of 32.
  __device__ void fetch(const Rows<T>& rows) const {
    constexpr int kPieces = kWidth / 8;
    for (unsigned i = threadIdx.x; i < (rows.count + 31) / 32 * 32 * kPieces; i += blockDim.x) {
      const int row = i / kPieces, column = i % kPieces * 8;
      const bool present = row < rows.count && column < kColumns;
      copy_async(shared_address(at(row, column)),
                 rows.data + (present ? row * rows.stride + column : 0), present);
    }
  }

  /// 16 rows, as the left side of a GEMM.
  __device__ void load(unsigned (&a)[kSteps][4], int row) const {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) load_matrices(a[step], downwards(row, step * 16));
  }
  /// The transpose of a square of 16, as the left side of a GEMM.
  __device__ void load_transposed(unsigned (&a)[4], int row, int column) const {
    load_matrices<true>(a, sideways(row, column));
  }

  /// sums += a rows', for as many rows from `row` on as the sums have columns.
  template <int kBlocks>
  __device__ void compare(float (&sums)[kBlocks][4], const unsigned (&a)[kSteps][4],
                          int row) const {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int block = 0; block < kBlocks; block += 2) {
        unsigned b[4];
        load_matrices(b, sideways(row + block * 8, step * 16));
        multiply_add<T>(sums[block], a[step], {b[0], b[1]});
        multiply_add<T>(sums[block + 1], a[step], {b[2], b[3]});
      }
    }
  }

  /// sums += a rows, for the 16 rows from `row` on.
  __device__ void mix(Sums<kWidth>& sums, const unsigned (&a)[4], int row) const {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      unsigned b[4];
      load_matrices<true>(b, downwards(row, step * 16));
      multiply_add<T>(sums[2 * step], a, {b[0], b[1]});
      multiply_add<T>(sums[2 * step + 1], a, {b[2], b[3]});
    }
  }

  /// Stores a square of 16.
  __device__ void put(const unsigned (&a)[4], int row, int column) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      *reinterpret_cast<unsigned*>(at(row + row_of(i % 2 * 2), column + column_of(i / 2, 0))) =
          a[i];
    }
  }

  /// A warp stores its sums as 16 of `rows`. It goes through the same rows here, to write whole
  /// lines of memory.
  __device__ void deliver(const Sums<kWidth>& sums, int first, const Rows<T>& rows) const {
    __syncwarp();  // Other lanes may still be reading those rows.
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      unsigned square[4];
      round_to_operand<T>(square, sums[2 * step], sums[2 * step + 1]);
      put(square, first, step * 16);
    }
    __syncwarp();
    constexpr int kPieces = kColumns / 8;
#pragma unroll
    for (int done = 0; done < 16 * kPieces; done += kWarp) {
      const unsigned i = done + threadIdx.x % kWarp;
      const int row = first + i / kPieces, column = i % kPieces * 8;
      if (i < 16 * kPieces && row < rows.count) {
        *reinterpret_cast<uint4*>(rows.data + row * rows.stride + column) =
            *reinterpret_cast<const uint4*>(at(row, column));
      }
    }
  }

 private:
  // This lane's address, for reading the four quarters of a square of 16 in either order.
  __device__ unsigned downwards(int row, int column) const {
    const int lane = threadIdx.x % kWarp;
    return shared_address(at(row + lane % 16, column + lane / 16 * 8));
  }
  __device__ unsigned sideways(int row, int column) const {
    const int lane = threadIdx.x % kWarp;
    return shared_address(at(row + lane % 8 + lane / 16 * 8, column + lane / 8 % 2 * 8));
  }
};

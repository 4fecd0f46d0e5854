#pragma once

#include "math.cuh"
#include "tensor_cores.cuh"

// A block streams a part of one GEMM's rows through shared memory, and keeps all that GEMM's
// sums in registers. The sums of the left operand's columns are its GEMM with ones.

template <class T, int kProducts>
struct TallArguments {
  struct {
    const T *left, *right;
    float *out, *column_sums;
  } gemms[kProducts];
  /// [GEMMs, parts, m * n + m]
  float* partials;
  int64 rows, rows_of_part, parts;
};

constexpr int kTallTile = 16, kTallStages = 4;

/// Some rows of an operand in shared memory, whose columns kWarps warps share out in tiles.
template <int kWidth, int kWarps, int kRows>
struct TallOperand {
  static constexpr int kOwnTiles = (kWidth + kWarps * kTallTile - 1) / (kWarps * kTallTile);
  /// An odd number of 16-byte chunks puts neighbouring rows in different banks. What lies beyond
  /// the width reaches only sums that are never stored.
  static constexpr int kRowBytes = 2 * kWarps * kOwnTiles * kTallTile + 16,
                       kBytes = kRows * kRowBytes;

  template <int kThreads, class T>
  static void fetch(unsigned to, const T* from, int present_rows) {
    constexpr int kChunks = kWidth / 8;
#pragma unroll
    for (int first = 0; first < kRows * kChunks; first += kThreads) {
      const int chunk = first + threadIdx.x, row = chunk / kChunks;
      const bool present = row < present_rows;
      if (row < kRows)
        copy_async(to + row * kRowBytes + chunk % kChunks * 16, from + present * chunk * 8,
                   present);
    }
  }
};

template <class T, int kProducts, int kM, int kN, int kWarpsDown, int kWarpsAcross, int kRows>
class TallGemm {
 public:
  using Arguments = TallArguments<T, kProducts>;
  static constexpr int kThreads = kWarpsDown * kWarpsAcross * kWarp, kGemmSums = kM * kN,
                       kSums = kGemmSums + kM;

  TallGemm(const Arguments& arguments, unsigned memory)
      : arguments_(arguments),
        memory_(memory),
        first_row_(blockIdx.x * arguments.rows_of_part),
        rows_(min(arguments.rows_of_part, arguments.rows - first_row_)) {}

  void run() {
    for (int stage = 0; stage < kTallStages - 1; ++stage) fetch(stage);
    for (int stage = 0; static_cast<int64>(stage) * kRows < rows_; ++stage) {
      wait_for_copy_groups<kTallStages - 2>();
      __syncthreads();
      fetch(stage + kTallStages - 1);
#pragma unroll
      for (int row = 0; row < kRows; row += kTallTile) multiply(place_of(stage), row);
    }
    store();
  }

 private:
  using Left = TallOperand<kM, kWarpsDown, kRows>;
  using Right = TallOperand<kN, kWarpsAcross, kRows>;

  static int first_m() { return threadIdx.x / kWarp / kWarpsAcross * Left::kOwnTiles * kTallTile; }
  static int first_n() { return threadIdx.x / kWarp % kWarpsAcross * Right::kOwnTiles * kTallTile; }
  unsigned place_of(int stage) const {
    return memory_ + stage % kTallStages * (Left::kBytes + Right::kBytes);
  }

  void fetch(int stage) const {
    if (const int64 row = static_cast<int64>(stage) * kRows; row < rows_) {
      const auto& gemm = arguments_.gemms[blockIdx.y];
      const int present = min(rows_ - row, static_cast<int64>(kRows));
      Left::template fetch<kThreads>(place_of(stage), gemm.left + (first_row_ + row) * kM, present);
      Right::template fetch<kThreads>(place_of(stage) + Left::kBytes,
                                      gemm.right + (first_row_ + row) * kN, present);
    }
    end_copy_group();
  }

  void multiply(unsigned place, int row) {
    const int lane = threadIdx.x % kWarp;
    const unsigned left = place + (row + lane % 8 + lane / 16 * 8) * Left::kRowBytes +
                          2 * (first_m() + lane / 8 % 2 * 8),
                   right =
                       place + Left::kBytes + (row + lane % 16) * Right::kRowBytes + 2 * first_n();
    unsigned b[2 * Right::kOwnTiles][2];
#pragma unroll
    for (int j = 0; j < 2 * Right::kOwnTiles; ++j) load_matrices<true>(b[j], right + j * 16);
    const unsigned ones[2] = {pack_pair<T>(1, 1), pack_pair<T>(1, 1)};
#pragma unroll
    for (int i = 0; i < Left::kOwnTiles; ++i) {
      unsigned a[4];
      load_matrices<true>(a, left + 2 * i * kTallTile);
#pragma unroll
      for (int j = 0; j < 2 * Right::kOwnTiles; ++j) multiply_add<T>(sums_[i][j], a, b[j]);
      if (first_n() == 0) multiply_add<T>(column_sums_[i], a, ones);
    }
  }

  void store() const {
    float* const partial = arguments_.partials + (blockIdx.y * gridDim.x + blockIdx.x) * kSums;
#pragma unroll
    for (int i = 0; i < 2 * Left::kOwnTiles; ++i) {
      const int m = first_m() + 8 * i + threadIdx.x % kWarp / 4,
                n = first_n() + threadIdx.x % 4 * 2;
      if (m >= kM) break;
#pragma unroll
      for (int j = 0; j < 2 * Right::kOwnTiles; ++j) {
        const float* pair = sums_[i / 2][j] + i % 2 * 2;
        if (n + 8 * j < kN)
          *reinterpret_cast<Pack<float, 2>*>(partial + m * kN + n + 8 * j) = {pair[0], pair[1]};
      }
      if (n == 0) partial[kGemmSums + m] = column_sums_[i / 2][i % 2 * 2];
    }
  }

  const Arguments& arguments_;
  unsigned memory_;
  int64 first_row_, rows_;
  float sums_[Left::kOwnTiles][2 * Right::kOwnTiles][4] = {}, column_sums_[Left::kOwnTiles][4] = {};
};

template <class Gemm>
__global__ void __launch_bounds__(Gemm::kThreads, 1)
    tall_gemms(const __grid_constant__ typename Gemm::Arguments arguments) {
  wait_for_earlier_kernels();
  extern __shared__ uint4 tall_memory[];
  Gemm(arguments, shared_address(tall_memory)).run();
}

/// A thread adds up the parts of one sum.
template <class Gemm>
__global__ void tall_gemm_totals(const __grid_constant__ typename Gemm::Arguments arguments) {
  wait_for_earlier_kernels();
  const int sum = blockIdx.x * blockDim.x + threadIdx.x, parts = arguments.parts;
  const auto& gemm = arguments.gemms[blockIdx.y];
  if (sum >= (gemm.column_sums != nullptr ? Gemm::kSums : Gemm::kGemmSums)) return;
  const float* partial = arguments.partials + blockIdx.y * parts * Gemm::kSums + sum;
  float total = 0;
#pragma unroll 16
  for (int part = 0; part < parts; ++part) total += partial[part * Gemm::kSums];
  if (sum < Gemm::kGemmSums) {
    gemm.out[sum] = total;
  } else {
    gemm.column_sums[sum - Gemm::kGemmSums] = total;
  }
}

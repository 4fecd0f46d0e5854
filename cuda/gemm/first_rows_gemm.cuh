#pragma once

#include "gemm_pipeline.cuh"

// GEMMs into float32 on only the first rows of their matrices, where the device knows how many.

struct FirstRowsSizes {
  const int64* count;
  int64 rows, columns, k;
  /// How many blocks share the work, and for how many rows the parts of a cut K have room.
  int64 blocks, room;

  /// Few rows make few tiles, so K is cut into as many parts as keep the blocks busiest.
  template <class F>
  GemmSizes of_first_rows() const {
    constexpr int kMostParts = 16, kStepsToFinish = 8;
    const int used = *count, workers = blocks, steps = k / kPanelColumns;
    const int tiles = (used + F::kRows - 1) / F::kRows *
                      ((static_cast<int>(columns) + F::kColumns - 1) / F::kColumns);
    const auto cost = [&](int parts) {
      return (tiles * parts + workers - 1) / workers * (steps / parts + kStepsToFinish);
    };
    int best = 1, least = cost(1);
#pragma unroll
    for (int parts = 2; parts <= kMostParts; ++parts) {
      if (int64{parts} * used <= room && cost(parts) < least) best = parts, least = cost(parts);
    }
    return {used, static_cast<int>(columns), static_cast<int>(k), best};
  }
};

struct FirstRowsGemmArguments {
  TensorMap a, b;
  unsigned* counter;
  FirstRowsSizes sizes;
  /// [parts, rows, columns].
  float* out;
  int64 row_stride;
};

/// Four lanes fill a sector of memory, so the sums go there straight from their registers.
template <class F>
struct StoringEpilogue {
  void prepare(GemmTile) const {}
  void finish(GemmTile tile, const typename F::Sums& sums) const {
    const int first_row =
                  tile.row + threadIdx.x % kWarpGroup / kWarp * 16 + threadIdx.x % kWarp / 4,
              column = tile.column + threadIdx.x % 4 * 2;
    const int left = sizes.columns - column;
    const bool in_pairs = (reinterpret_cast<uint64>(out) / 4 | row_stride | sizes.columns) % 2 == 0;
#pragma unroll
    for (int i = 0; i < 2 * F::kHalves; ++i) {
      const int row = first_row + i / 2 * F::kHalfRows + i % 2 * 8;
      if (row >= sizes.rows) continue;
      float* const to = out + (int64{tile.part} * sizes.rows + row) * row_stride + column;
      const float* const from = sums[i / 2] + i % 2 * 2;
      if (in_pairs) {
#pragma unroll
        for (int at = 0; at < F::kColumns; at += 8) {
          if (at < left) *reinterpret_cast<float2*>(to + at) = {from[at / 2], from[at / 2 + 1]};
        }
      } else {
#pragma unroll
        for (int n = 0; n < F::kColumns / 4; ++n) {
          if (n / 2 * 8 + n % 2 < left) to[n / 2 * 8 + n % 2] = from[n / 2 * 4 + n % 2];
        }
      }
    }
  }

  GemmSizes sizes;
  float* out;
  int64 row_stride;
};

template <class F, bool kSumsOverRows, int kSharedBytes>
__global__ void __launch_bounds__(F::kThreads, 1)
    first_rows_gemm(const __grid_constant__ FirstRowsGemmArguments arguments) {
  wait_for_earlier_kernels();
  using Shared = typename GemmPipeline<F>::Shared;
  static_assert(sizeof(Shared) + alignof(Shared) <= kSharedBytes);
  const FirstRowsSizes& given = arguments.sizes;
  const GemmSizes sizes =
      kSumsOverRows ? GemmSizes{static_cast<int>(given.rows), static_cast<int>(given.columns),
                                static_cast<int>(*given.count)}
                    : given.of_first_rows<F>();
  GemmPipeline<F>(aligned_shared_memory<Shared>(), arguments.a, arguments.b, arguments.counter)
      .run(sizes, StoringEpilogue<F>{sizes, arguments.out, arguments.row_stride});
}

template <class Out>
struct FirstRowsTotalArguments {
  FirstRowsSizes sizes;
  const float* parts;
  Out* out;
  int64 row_stride;
};

/// A block adds up the parts of one row.
template <class F, class Out>
__global__ void first_rows_total(const __grid_constant__ FirstRowsTotalArguments<Out> arguments) {
  wait_for_earlier_kernels();
  if (blockIdx.x >= *arguments.sizes.count) return;
  const GemmSizes sizes = arguments.sizes.template of_first_rows<F>();
  for (int column = threadIdx.x; column < sizes.columns; column += blockDim.x) {
    float sum = 0;
#pragma unroll 4
    for (int64 part = 0; part < sizes.parts; ++part)
      sum += arguments.parts[(part * sizes.rows + blockIdx.x) * sizes.columns + column];
    arguments.out[blockIdx.x * arguments.row_stride + column] = convert<Out>(sum);
  }
}

#pragma once

#include "tensor_cores.cuh"

// A batch of 16-bit GEMMs with no alignment. A block works out one tile of one result, and each of
// its warps 16 rows of that. Elements move one by one, with neighbouring threads along memory.

/// [batch, size, K]: `a` as it is, and `b` transposed.
struct Factor {
  const unsigned short* data;
  int64 batch_stride, stride, k_stride, size;
};

template <class Out>
struct SmallGemmsArguments {
  Factor a, b;
  int64 k, row_tiles, column_tiles;
  Out* out;
  int64 batch_stride, row_stride, accumulate;
};

constexpr int kStepK = 32;

/// kSize lines of a factor, for one step along K. Shared memory runs the way that the factor does.
template <int kThreads, int kSize, bool kAlongK>
class Panel {
  static constexpr int kInner = kAlongK ? kStepK : kSize, kOuter = kAlongK ? kSize : kStepK;
  static constexpr int kDown = kThreads / kInner, kEach = kOuter / kDown;
  static_assert(kDown > 0);

 public:
  /// The padding puts the eight rows of a matrix load in different banks.
  struct alignas(16) Shared {
    unsigned short values[kOuter][kInner + 8];
  };

  __device__ Panel(const Factor& factor, int64 batch, int first)
      : data_(factor.data + batch * factor.batch_stride + first * factor.stride),
        size_(factor.size - first),
        stride_(factor.stride),
        k_stride_(factor.k_stride) {}

  __device__ void fetch(int first_k, int k) {
    const int inner = threadIdx.x % kInner, outer = threadIdx.x / kInner;
    const int line = kAlongK ? outer : inner, term = first_k + (kAlongK ? inner : outer);
    const unsigned short* from = data_ + (line * stride_ + term * k_stride_);
    const int step = kDown * (kAlongK ? stride_ : k_stride_);
    const int room = kAlongK ? (term < k ? size_ - line : 0) : (line < size_ ? k - term : 0);
#pragma unroll
    for (int i = 0; i < kEach; ++i) values_[i] = i * kDown < room ? __ldg(from + i * step) : 0;
  }

  __device__ void store(Shared& shared) const {
#pragma unroll
    for (int i = 0; i < kEach; ++i)
      shared.values[threadIdx.x / kInner + i * kDown][threadIdx.x % kInner] = values_[i];
  }

  /// 16 lines by 16 terms, as the first operand of `multiply_add`.
  __device__ static void load(unsigned (&to)[4], const Shared& shared, int line, int term) {
    const int lane = threadIdx.x % kWarp;
    line += lane / 8 % 2 * 8, term += lane / 16 * 8;
    load_matrices<!kAlongK>(to, shared_address(kAlongK ? &shared.values[line + lane % 8][term]
                                                       : &shared.values[term + lane % 8][line]));
  }

 private:
  const unsigned short* data_;
  int size_, stride_, k_stride_;
  unsigned short values_[kEach];
};

template <class T, class Out, int kRows, int kColumns, bool kAAlongK, bool kBAlongK>
__global__ void __launch_bounds__(2 * kRows)
    small_gemms(const __grid_constant__ SmallGemmsArguments<Out> arguments) {
  wait_for_earlier_kernels();
  constexpr int kThreads = 2 * kRows;
  using A = Panel<kThreads, kRows, kAAlongK>;
  using B = Panel<kThreads, kColumns, kBAlongK>;
  __shared__ union {
    struct {
      typename A::Shared a;
      typename B::Shared b;
    } panels;
    float results[kRows][kColumns + 8];
  } shared;
  const unsigned row_tiles = arguments.row_tiles, column_tiles = arguments.column_tiles;
  const int64 batch = blockIdx.x / column_tiles / row_tiles;
  const int first_row = blockIdx.x / column_tiles % row_tiles * kRows,
            first_column = blockIdx.x % column_tiles * kColumns, k = arguments.k;
  const int lane = threadIdx.x % kWarp, own_row = threadIdx.x / kWarp * 16;

  A a(arguments.a, batch, first_row);
  B b(arguments.b, batch, first_column);
  a.fetch(0, k), b.fetch(0, k);
  float sums[kColumns / 8][4] = {};
  for (int done = 0; done < k; done += kStepK) {
    a.store(shared.panels.a), b.store(shared.panels.b);
    __syncthreads();
    if (done + kStepK < k) a.fetch(done + kStepK, k), b.fetch(done + kStepK, k);
#pragma unroll
    for (int term = 0; term < kStepK; term += 16) {
      unsigned left[4], right[4];
      A::load(left, shared.panels.a, own_row, term);
#pragma unroll
      for (int column = 0; column < kColumns; column += 16) {
        B::load(right, shared.panels.b, column, term);
        multiply_add<T>(sums[column / 8], left, {right[0], right[2]});
        multiply_add<T>(sums[column / 8 + 1], left, {right[1], right[3]});
      }
    }
    __syncthreads();
  }

#pragma unroll
  for (int n = 0; n < kColumns / 8; ++n) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      reinterpret_cast<float2&>(
          shared.results[own_row + 8 * half + lane / 4][8 * n + lane % 4 * 2]) = {
          sums[n][2 * half], sums[n][2 * half + 1]};
    }
  }
  __syncthreads();
  const int column = threadIdx.x % kColumns, row_stride = arguments.row_stride;
  if (first_column + column >= arguments.b.size) return;
  Out* out = arguments.out + batch * arguments.batch_stride + first_row * row_stride +
             first_column + column;
  __builtin_assume(__isGlobal(out));
  const int rows = min(static_cast<int>(arguments.a.size) - first_row, kRows);
#pragma unroll 8
  for (int row = threadIdx.x / kColumns; row < rows; row += kThreads / kColumns) {
    float result = shared.results[row][column];
    if (arguments.accumulate) result += convert<float>(out[row * row_stride]);
    out[row * row_stride] = convert<Out>(result);
  }
}

#pragma once

#include "recurrent_gradients.cuh"

// One layer over many blocks, launched cooperatively. Along x, blocks divide the units, and each
// keeps its slice of the recurrent weights in registers. Along y, they divide the sequences.
// At every step, a block needs what all the others of its row have just computed.

/// As in cuda/rnn/recurrent_division.h.
template <int kUnitCount, int kTileCount, int kWarpCount, int kRegisterTileCount>
struct Division {
  static constexpr int kTilesInRegisters = kRegisterTileCount;
  static constexpr int kSlice = kUnitCount, kBatchTiles = kTileCount, kWarps = kWarpCount;
  static constexpr int kThreads = kWarps * kWarp, kSequences = kBatchTiles * kTileSequences;
  /// How many pairs of units a thread follows.
  static constexpr int kOwned = parts_of(kSequences * kSlice / 2, kThreads);

  /// Where this thread's pair i is within the block.
  static int unit(int i) { return 2 * (i * kThreads + threadIdx.x) % kSlice; }
  static int sequence(int i) { return 2 * (i * kThreads + threadIdx.x) / kSlice; }
  static bool owns(int i) { return sequence(i) < kSequences; }
};

/// The one barrier of a launch, after which every value is known to have been marked.
class Marking {
 public:
  Marking(unsigned* counter, void* values, int64 count) : counter_(counter) {
    constexpr unsigned kWord = kAbsent * 0x10001;
    const int64 block = blockIdx.y * gridDim.x + blockIdx.x;
    for (int64 i = block * blockDim.x + threadIdx.x; i < count / 8; i += blocks() * blockDim.x)
      static_cast<Columns*>(values)[i] = {kWord, kWord, kWord, kWord};
    __syncthreads();
    if (threadIdx.x == 0) {
      __threadfence();
      count_one();
    }
  }

  void wait() const {
    if (threadIdx.x == 0) {
      for (unsigned arrived = 0; arrived < blocks();)
        asm volatile("ld.acquire.gpu.global.u32 %0, [%1];"
                     : "=r"(arrived)
                     : "l"(counter_)
                     : "memory");
      count_one();
    }
    __syncthreads();
  }

 private:
  static unsigned blocks() { return gridDim.x * gridDim.y; }
  /// Blocks count as they arrive and as they leave, which brings the counter round to zero.
  void count_one() const { atomicInc(counter_, 2 * blocks() - 1); }

  unsigned* counter_;
};

/// A block's kRows of weights, times rows of kSizeK values that other blocks publish. Warps divide
/// K, so each value goes straight to the one thread that needs it.
template <class T, class D, int kRows, int kSizeK>
class SharedGemm {
  static constexpr int kTiles = parts_of(kRows, kTileRows);
  static constexpr int kChunks = parts_of(parts_of(kSizeK, kChunk), D::kWarps);
  /// The extra entries spread the lanes' stores over all banks.
  using Partials = float[D::kSequences][kTiles * kTileRows + 4];

 public:
  /// `tile(row, chunk)` loads weights, of which this lane's first row is `row`.
  template <class Load>
  explicit SharedGemm(Load tile) {
#pragma unroll
    for (int m = 0; m < kTiles; ++m) {
#pragma unroll
      for (int c = 0; c < kChunks; ++c) {
        const Tile<T> loaded = tile(m * kTileRows + 2 * lane_group(), chunk(c));
        const int index = c * kTiles + m;
        if (index < D::kTilesInRegisters) {
          tiles_[index] = loaded;
        } else {
          loaded.store(shared_tile(index), D::kThreads);
        }
      }
    }
  }

  /// Only the first `count` of `rows` exist.
  void multiply(const T* rows, int count) const {
    Operand<T, kChunks> operands[2];
    const auto request = [&](int n) {
      const int sequence = n * kTileSequences + lane_group();
      operands[n % 2].request(rows + sequence * kSizeK, chunk(0), sequence < count ? kSizeK : 0);
    };
    __syncthreads();  // The last step's sums may still be in use.
    // A read that comes too early has to be made again, and delays the writes that it waits for.
    constexpr unsigned kCyclesToPublish = 400;
    for (const unsigned start = clock();
         static_cast<unsigned>(clock()) - start < kCyclesToPublish;) {
    }
    request(0);
#pragma unroll
    for (int n = 0; n < D::kBatchTiles; ++n) {
      if (n + 1 < D::kBatchTiles) request(n + 1);
      Operand<T, kChunks>& operand = operands[n % 2];
      operand.wait();
      // With few tiles, a second set of sums keeps GEMMs from waiting for each other.
      constexpr int kSets = kTiles < 3 && kChunks > 1 ? 2 : 1;
      TileSums sums[kSets][kTiles];
#pragma unroll
      for (int c = 0; c < kChunks; ++c) {
#pragma unroll
        for (int m = 0; m < kTiles; ++m)
          tile_at(c * kTiles + m).multiply_into(sums[c % kSets][m], operand.columns(c));
      }

#pragma unroll
      for (int m = 0; m < kTiles; ++m) {
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          Pair total = sums[0][m].of_sequence(i);
          if (kSets == 2) total = total + sums[kSets - 1][m].of_sequence(i);
          partial(warp_index(), n * kTileSequences + 2 * lane_in_group() + i,
                  m * kTileRows + 2 * lane_group()) = total;
        }
      }
    }
    __syncthreads();
  }

  static Pair result(int sequence, int row) {
    Pair total = partial(0, sequence, row);
#pragma unroll
    for (int warp = 1; warp < D::kWarps; ++warp) total = total + partial(warp, sequence, row);
    return total;
  }

 private:
  static int chunk(int c) { return warp_index() * kChunks + c; }

  /// One for each warp, and after them the weights that have no room in registers.
  static Partials* partials() {
    extern __shared__ Columns memory[];
    return reinterpret_cast<Partials*>(memory);
  }
  static Pair& partial(int warp, int sequence, int row) {
    return reinterpret_cast<Pair&>(partials()[warp][sequence][row]);
  }
  static Columns* shared_tile(int index) {
    return reinterpret_cast<Columns*>(partials() + D::kWarps) +
           2 * (index - D::kTilesInRegisters) * D::kThreads + threadIdx.x;
  }
  Tile<T> tile_at(int index) const {
    return index < D::kTilesInRegisters ? tiles_[index]
                                        : Tile<T>::stored(shared_tile(index), D::kThreads);
  }

  Tile<T> tiles_[D::kTilesInRegisters];
};

template <class C, class D>
__global__ __launch_bounds__(D::kThreads,
                             1) void wide_cells(const __grid_constant__ CellLoop<C> loop) {
  wait_for_earlier_kernels();
  using T = typename C::T;
  const CellLayers<C>& all = loop.layers;
  const auto& weights = all.weights[0];
  const int first_unit = blockIdx.x * D::kSlice;
  const Marking marking(loop.counter, all.previous,
                        all.step_count * all.sequence_count * C::kUnits);
  const SharedGemm<T, D, C::kGates * D::kSlice, C::kUnits> gemm([&](int row, int chunk) {
    const int gate = row / D::kSlice, unit = first_unit + row % D::kSlice;
    return Tile<T>::of_rows(weights.hidden + (gate * C::kHidden + unit) * C::kUnits,
                            gate < C::kGates ? C::kHidden - unit : 0, chunk, C::kUnits);
  });
  marking.wait();

  for (int first = blockIdx.y * D::kSequences; first < all.batch();
       first += gridDim.y * D::kSequences) {
    ForwardPair<C> pairs[D::kOwned];
    unsigned input_bias[D::kOwned][C::kGates], hidden_bias[D::kOwned][C::kGates];
#pragma unroll
    for (int i = 0; i < D::kOwned; ++i) {
      pairs[i] = {loop, 0, D::owns(i) ? first + D::sequence(i) : all.batch(),
                  first_unit + D::unit(i)};
      pairs[i].publish(all, 0);
      pairs[i].load_bias(input_bias[i], weights.input_bias);
      pairs[i].load_bias(hidden_bias[i], weights.hidden_bias);
    }
#pragma unroll 1
    for (int step = 0; step < all.steps(); ++step) {
      const int t = all.time_of(step);
      unsigned given[D::kOwned][C::kGates];
#pragma unroll
      for (int i = 0; i < D::kOwned; ++i) pairs[i].load_gemm(given[i], loop, t);
      gemm.multiply(at_row(all.previous, t * all.batch() + first, C::kUnits), all.batch() - first);
#pragma unroll
      for (int i = 0; i < D::kOwned; ++i) {
        if (!D::owns(i)) continue;
        Pair from_input[C::kGates], from_hidden[C::kGates];
#pragma unroll
        for (int g = 0; g < C::kGates; ++g) {
          from_input[g] = unpack<T>(given[i][g]) + unpack<T>(input_bias[i][g]);
          from_hidden[g] = gemm.result(D::sequence(i), g * D::kSlice + D::unit(i)) +
                           unpack<T>(hidden_bias[i][g]);
        }
        pairs[i].advance(loop, step, from_input, from_hidden);
      }
    }
#pragma unroll
    for (const ForwardPair<C>& pair : pairs) pair.finish(loop);
  }
}

template <class C, class D>
__global__ __launch_bounds__(D::kThreads, 1) void wide_cells_backward(
    const __grid_constant__ CellLoopBackward<C> loop) {
  wait_for_earlier_kernels();
  using T = typename C::T;
  const CellLayers<C>& all = loop.layers;
  const int first_unit = blockIdx.x * D::kSlice;
  T* gradients = C::kGru ? loop.dh_gates : loop.dx_gates;
  const Marking marking(loop.counter, gradients, all.step_count * all.sequence_count * C::kRows);
  const SharedGemm<T, D, D::kSlice, C::kRows> gemm([&](int row, int chunk) {
    return Tile<T>::of_columns(all.weights[0].hidden, C::kRows, C::kUnits, first_unit + row, chunk);
  });
  marking.wait();

  for (int first = blockIdx.y * D::kSequences; first < all.batch();
       first += gridDim.y * D::kSequences) {
    BackwardPair<C> pairs[D::kOwned];
#pragma unroll
    for (int i = 0; i < D::kOwned; ++i)
      pairs[i] = {loop, 0, D::owns(i) ? first + D::sequence(i) : all.batch(),
                  first_unit + D::unit(i)};
#pragma unroll 1
    for (int step = all.steps() - 1; step >= 0; --step) {
#pragma unroll
      for (int i = 0; i < D::kOwned; ++i) {
        if (D::owns(i)) pairs[i].retreat(loop, step);
      }
      if (step == 0 && !loop.dh0) break;
      gemm.multiply(at_row(gradients, all.time_of(step) * all.batch() + first, C::kRows),
                    all.batch() - first);
#pragma unroll
      for (int i = 0; i < D::kOwned; ++i) {
        if (D::owns(i)) pairs[i].add(gemm.result(D::sequence(i), D::unit(i)));
      }
    }
#pragma unroll
    for (const BackwardPair<C>& pair : pairs) pair.finish(loop);
  }
}

#pragma once

#include "recurrent_cells.cuh"

// Layers that fit one block, which takes a few sequences through all steps. A warp has 16 units
// with all their gates, so the sums of a GEMM arrive in the threads that need them, and a step
// has one barrier.

/// kInputCount is 0 if the input GEMM is given. A thread has one pair of units of kPairCount
/// sequences, and a block has four times as many sequences. A block runs every layer in turn; or
/// with kOverlap only one, a step or two behind the block that feeds it.
template <class C, int kInputCount, int kPairCount, bool kOverlap>
struct NarrowBlock {
  static constexpr int kInputs = kInputCount, kPairs = kPairCount;
  static constexpr int kWidestInput = C::kLayers > 1 && C::kHidden > kInputs ? C::kHidden : kInputs;
  static constexpr int kWarps = parts_of(C::kHidden, kTileRows), kThreads = kWarps * kWarp;
  static constexpr int kLayers = kOverlap ? 1 : C::kLayers;

  /// Work is dealt out in the order in which blocks start. So a block waits only for one that is
  /// running already, however few fit on the GPU.
  explicit NarrowBlock(unsigned* counter) {
    int index = blockIdx.x;
    if constexpr (kOverlap) {
      __shared__ int ticket;
      if (threadIdx.x == 0) ticket = atomicInc(counter, gridDim.x - 1);
      __syncthreads();
      first_turn = ticket % C::kLayers;
      index = ticket / C::kLayers;
    }
    first_sequence = index * 4 * kPairs;
  }

  static int input_width(int layer) { return layer == 0 ? padded(kInputs) : C::kUnits; }
  static int unit() { return warp_index() * kTileRows + 2 * lane_group(); }
  /// Of this thread's sums.
  int sequence(int i) const { return first_sequence + lane_in_group() * kPairs + i; }
  /// Of its share of an operand. With one pair, every other column of a GEMM goes unused.
  int operand_sequence() const { return first_sequence + lane_group() * kPairs / 2; }
  bool is_fed() const { return kOverlap && first_turn > 0; }

  /// Turns count the layers in the order of the pass.
  int first_turn = 0, first_sequence;
};

/// What the warps hand each other. Steps use two of these in turn.
template <class T, class B, int kChunks>
struct alignas(16) SharedRows {
  /// An odd number of chunks keeps neighbouring rows in different banks.
  T values[4 * B::kPairs][(kChunks | 1) * kChunk];

  T* row_of_sums(int i) { return values[lane_in_group() * B::kPairs + i]; }
  Columns columns(int chunk) const {
    return reinterpret_cast<const Columns&>(
        values[lane_group() * B::kPairs / 2][first_column(chunk)]);
  }
};

template <class Shared>
void clear(Shared& shared) {
  for (int i = threadIdx.x; i < sizeof(Shared) / sizeof(Columns); i += blockDim.x)
    reinterpret_cast<Columns*>(&shared)[i] = {};
  __syncthreads();
}

/// How many units are left from `first` on. Whole tiles have room for every pair.
template <int kWidth>
int room_from(int first) {
  return kWidth % kTileRows == 0 ? 2 : kWidth - first;
}

/// A warp's 16 units of every gate of a matrix, and their bias.
template <class C, int kChunks>
class GateRows {
  using T = typename C::T;

 public:
  GateRows(const T* matrix, int width, const T* bias, int unit) {
#pragma unroll
    for (int g = 0; g < C::kGates; ++g) {
      const int row = g * C::kHidden + unit, room = room_from<C::kHidden>(unit);
      bias_[g] = load_pair<C::kEven>(bias + row, bias ? room : 0);
#pragma unroll
      for (int c = 0; c < kChunks; ++c)
        tiles_[g][c] = Tile<T>::of_rows(matrix + row * width, room, c, width);
    }
  }

  /// `results[i]` is for this thread's sequence i.
  template <class Rows>
  void apply(Pair (&results)[2][C::kGates], const Rows& rows) const {
    TileSums sums[C::kGates];
#pragma unroll
    for (int c = 0; c < kChunks; ++c) {
      const Columns x = rows.columns(c);
#pragma unroll
      for (int g = 0; g < C::kGates; ++g) tiles_[g][c].multiply_into(sums[g], x);
    }
#pragma unroll
    for (int g = 0; g < C::kGates; ++g) {
      results[0][g] = sums[g].of_sequence(0) + unpack<T>(bias_[g]);
      results[1][g] = sums[g].of_sequence(1) + unpack<T>(bias_[g]);
    }
  }

 private:
  Tile<T> tiles_[C::kGates][kChunks > 0 ? kChunks : 1];
  unsigned bias_[C::kGates];
};

/// Rounds this block's float32 inputs into the last part of `between`, and returns that.
template <class B, class C>
const typename C::T* convert_input(const CellLoop<C>& loop, const B& block) {
  using T = typename C::T;
  constexpr int kPieces = B::kInputs / 4, kSequences = 4 * B::kPairs;
  const int steps = loop.layers.steps(), batch = loop.layers.batch();
  T* converted = at_row(loop.between, (C::kLayers - 1) * steps * batch, C::kUnits);
  const auto* x = reinterpret_cast<const float4*>(loop.x);
  const int piece = threadIdx.x % kPieces;
  constexpr int kRowsAtOnce = B::kThreads / kPieces;
  if (block.first_turn == 0 && threadIdx.x < kRowsAtOnce * kPieces) {
#pragma unroll 8
    for (int64 i = threadIdx.x / kPieces; i < int64{steps} * kSequences; i += kRowsAtOnce) {
      // Sequences beyond the batch repeat the last, so that loads need not wait for a branch.
      const unsigned row = i / kSequences * batch +
                           min(block.first_sequence + static_cast<int>(i % kSequences), batch - 1);
      const float4 wide = __ldg(at_row(x + piece, row, kPieces));
      reinterpret_cast<Pack<unsigned, 2>*>(at_row(converted, row, C::kUnits))[piece] = {
          pack_pair<T>(wide.x, wide.y), pack_pair<T>(wide.z, wide.w)};
    }
  }
  return converted;
}

template <class C, class B, class X>
__global__ __launch_bounds__(B::kThreads,
                             1) void narrow_cells(const __grid_constant__ CellLoop<C> loop) {
  wait_for_earlier_kernels();
  using T = typename C::T;
  constexpr int kChunks = parts_of(C::kHidden, kChunk),
                kInputChunks = parts_of(B::kWidestInput, kChunk);
  __shared__ SharedRows<T, B, kChunks> states[2];
  const B block(loop.counter);
  constexpr bool kConverts = !kSame<X, T>;
  const T* first_input = loop.x;
  if constexpr (kConverts) first_input = convert_input(loop, block);
  clear(states);
  const CellLayers<C>& all = loop.layers;

  const int operand = min(block.operand_sequence(), all.batch() - 1);

#pragma unroll 1
  for (int turn = 0; turn < B::kLayers; ++turn) {
    const int layer = block.first_turn + turn;
    const auto& weights = all.weights[layer];
    const int width = B::kInputs > 0 ? B::input_width(layer) : C::kGates * C::kHidden;
    const T* input = layer == 0
                         ? first_input
                         : at_row(loop.between, (layer - 1) * all.steps() * all.batch(), width);
    ForwardPair<C> pairs[B::kPairs];
#pragma unroll
    for (int i = 0; i < B::kPairs; ++i) pairs[i] = {loop, layer, block.sequence(i), B::unit()};

    Operand<T, kInputChunks> x;
    unsigned gemms[B::kPairs][C::kGates];
    const auto fetch = [&](int step) {
      const auto time = [&](int when) { return all.time_of(min(when, all.steps() - 1)); };
      const auto row = [&](int when) {
        return at_row(input, time(when) * all.batch() + operand, kConverts ? C::kUnits : width);
      };
      x.request(row(step), 0, width);
#pragma unroll
      for (int i = 0; i < B::kPairs && B::kInputs == 0; ++i)
        pairs[i].load_gemm(gemms[i], loop, time(step));
      prefetch_line(row(step + kStepsAhead) +
                    min((warp_index() * 4 + lane_in_group()) * kTileRows, width - 1));
    };
    const auto share_state = [&](int step) {
#pragma unroll
      for (int i = 0; i < B::kPairs; ++i)
        store_pair<true>(states[step & 1].row_of_sums(i) + B::unit(), 2, pairs[i].hidden());
      __syncthreads();
    };

    fetch(0);
    const GateRows<C, kInputChunks> input_rows(weights.input, width, weights.input_bias, B::unit());
    const GateRows<C, kChunks> hidden_rows(weights.hidden, C::kUnits, weights.hidden_bias,
                                           B::unit());
#pragma unroll
    for (const ForwardPair<C>& pair : pairs) pair.publish(all, 0);
    share_state(0);
#pragma unroll 1
    for (int step = 0; step < all.steps(); ++step) {
      Pair from_input[2][C::kGates], from_hidden[2][C::kGates];
      if (block.is_fed()) x.wait();
      input_rows.apply(from_input, x);
#pragma unroll
      for (int i = 0; i < B::kPairs && B::kInputs == 0; ++i) {
#pragma unroll
        for (int g = 0; g < C::kGates; ++g)
          from_input[i][g] = from_input[i][g] + unpack<T>(gemms[i][g]);
      }
      fetch(step + 1);
      hidden_rows.apply(from_hidden, states[step & 1]);
#pragma unroll
      for (int i = 0; i < B::kPairs; ++i)
        pairs[i].advance(loop, step, from_input[i], from_hidden[i]);
      share_state(step + 1);
    }
#pragma unroll
    for (const ForwardPair<C>& pair : pairs) pair.finish(loop);
  }
}

#pragma once

#include "recurrent_gradients.cuh"

// Layers that fit one block. Each block takes 8 sequences through all steps of all layers, and
// never meets another. A warp has 16 units with all their gates, so the sums of a product arrive in
// the threads that need them, and a step has one barrier. kInputs is 0 if the input product is
// given.

template <class C>
constexpr int kNarrowThreads = parts_of(C::kHidden, kTileRows) * kWarp;

/// What the warps hand each other, for 8 sequences. Steps use two of these in turn.
template <class T, int kChunks>
struct alignas(16) SharedRows {
  /// An odd number of chunks keeps neighbouring rows in different banks.
  static constexpr int kStride = (kChunks | 1) * kChunk;
  T values[kTileSequences][kStride];

  T* row_of_sums(int i) { return values[2 * lane_in_group() + i]; }
  Columns columns(int chunk) const { return load_columns(values[lane_group()], chunk, kStride); }
};

template <class Shared>
void clear(Shared& shared) {
  for (int i = threadIdx.x; i < sizeof(Shared) / sizeof(Columns); i += blockDim.x)
    reinterpret_cast<Columns*>(&shared)[i] = {};
  __syncthreads();
}

/// A warp's 16 units of every gate of a matrix, and their bias.
template <class C, int kChunks>
class GateRows {
  using T = typename C::T;

 public:
  GateRows(const T* matrix, int width, const T* bias, int unit) {
#pragma unroll
    for (int g = 0; g < C::kGates; ++g) {
      const int row = g * C::kHidden + unit, room = C::kHidden - unit;
      bias_[g] = load_pair<C::kEven>(bias + row, bias ? room : 0);
#pragma unroll
      for (int c = 0; c < kChunks; ++c)
        tiles_[g][c] = Tile<T>::of_rows(matrix + row * width, room, c, width);
    }
  }

  /// `columns(chunk)` gives the operand, and `results[i]` is for this thread's sequence i.
  template <class Operand>
  void apply(Pair (&results)[2][C::kGates], Operand columns) const {
    TileSums sums[C::kGates];
#pragma unroll
    for (int g = 0; g < C::kGates; ++g) {
      const Pair bias = unpack<T>(bias_[g]);
      sums[g] = {bias[0], bias[0], bias[1], bias[1]};
    }
#pragma unroll
    for (int c = 0; c < kChunks; ++c) {
      const Columns x = columns(c);
#pragma unroll
      for (int g = 0; g < C::kGates; ++g) tiles_[g][c].multiply_into(sums[g], x);
    }
#pragma unroll
    for (int g = 0; g < C::kGates; ++g) {
      results[0][g] = sums[g].of_sequence(0);
      results[1][g] = sums[g].of_sequence(1);
    }
  }

 private:
  Tile<T> tiles_[C::kGates][kChunks > 0 ? kChunks : 1];
  unsigned bias_[C::kGates];
};

template <class C, int kInputs>
constexpr int kWidestInput = C::kLayers > 1 && C::kHidden > kInputs ? C::kHidden : kInputs;

template <class C, int kInputs>
__global__ __launch_bounds__(kNarrowThreads<C>) void narrow_cells(
    const __grid_constant__ CellLoop<C> loop) {
  using T = typename C::T;
  constexpr int kChunks = parts_of(C::kHidden, kChunk);
  constexpr int kInputChunks = parts_of(kWidestInput<C, kInputs>, kChunk);
  __shared__ SharedRows<T, kChunks> states[2];
  clear(states);
  const CellLayers<C>& all = loop.layers;
  const int unit = warp_index() * kTileRows + 2 * lane_group();
  const int64 first = int64{blockIdx.x} * kTileSequences, operand = first + lane_group();

#pragma unroll 1
  for (int layer = 0; layer < C::kLayers; ++layer) {
    const auto& weights = all.weights[layer];
    const int width = layer == 0 ? padded(kInputs) : C::kUnits;
    const T* input =
        layer == 0 ? loop.x : loop.between + (layer - 1) * all.steps * all.batch * width;
    const GateRows<C, kInputChunks> input_rows(weights.input, width, weights.input_bias, unit);
    const GateRows<C, kChunks> hidden_rows(weights.hidden, C::kUnits, weights.hidden_bias, unit);
    ForwardPair<C> pairs[2] = {{loop, layer, first + 2 * lane_in_group(), unit},
                               {loop, layer, first + 2 * lane_in_group() + 1, unit}};

    Columns x[kInputChunks > 0 ? kInputChunks : 1];
    unsigned products[2][C::kGates];
    const auto fetch = [&](int step) {
      const auto row_at = [&](int when) {
        return input + (all.time_of(when) * all.batch + operand) *
                           (kInputs > 0 ? width : C::kGates * C::kHidden);
      };
      if constexpr (kInputs > 0) {
#pragma unroll
        for (int c = 0; c < kInputChunks; ++c)
          x[c] = load_columns(row_at(step), c, operand < all.batch ? width : 0);
      } else {
#pragma unroll
        for (int i = 0; i < 2; ++i) pairs[i].load_product(products[i], loop, all.time_of(step));
      }
      const int column = (warp_index() * 4 + lane_in_group()) * kTileRows;
      if (step + kStepsAhead < all.steps && operand < all.batch &&
          column < (kInputs > 0 ? width : C::kGates * C::kHidden))
        prefetch(row_at(step + kStepsAhead) + column);
    };
    const auto share_state = [&](int step) {
#pragma unroll
      for (int i = 0; i < 2; ++i)
        store_pair<true>(states[step % 2].row_of_sums(i) + unit, 2, pairs[i].hidden());
      __syncthreads();
    };

    fetch(0);
#pragma unroll
    for (const ForwardPair<C>& pair : pairs) pair.publish(all, all.time_of(0));
    share_state(0);
#pragma unroll 1
    for (int step = 0; step < all.steps; ++step) {
      Pair from_input[2][C::kGates], from_hidden[2][C::kGates];
      input_rows.apply(from_input, [&](int c) { return x[c]; });
      if constexpr (kInputs == 0) {
#pragma unroll
        for (int g = 0; g < C::kGates; ++g) {
          from_input[0][g] = from_input[0][g] + unpack<T>(products[0][g]);
          from_input[1][g] = from_input[1][g] + unpack<T>(products[1][g]);
        }
      }
      hidden_rows.apply(from_hidden, [&](int c) { return states[step % 2].columns(c); });
      if (step + 1 < all.steps) fetch(step + 1);
#pragma unroll
      for (int i = 0; i < 2; ++i) pairs[i].advance(loop, step, from_input[i], from_hidden[i]);
      share_state(step + 1);
    }
#pragma unroll
    for (const ForwardPair<C>& pair : pairs) pair.finish(loop);
  }
}

/// 16 columns of a matrix, to multiply the gradients of all its rows.
template <class C>
class WeightColumns {
  using T = typename C::T;

 public:
  static constexpr int kChunks = parts_of(C::kRows, kChunk);

  WeightColumns() = default;
  WeightColumns(const T* matrix, int width, int column) {
#pragma unroll
    for (int c = 0; c < kChunks; ++c)
      tiles_[c] = Tile<T>::of_columns(matrix, C::kRows, width, column, c);
  }

  void apply(Pair (&results)[2], const SharedRows<T, kChunks>& gradients) const {
    // Each product waits for the last into the same sums, so there are several.
    TileSums sums[3];
#pragma unroll
    for (int c = 0; c < kChunks; ++c) tiles_[c].multiply_into(sums[c % 3], gradients.columns(c));
#pragma unroll
    for (int i = 0; i < 2; ++i)
      results[i] = sums[0].of_sequence(i) + sums[1].of_sequence(i) + sums[2].of_sequence(i);
  }

 private:
  Tile<T> tiles_[kChunks];
};

template <class Element>
void store_gradient(Element* row, int width, int column, Pair gradient) {
  if (column < width) row[column] = convert<Element>(gradient[0]);
  if (column + 1 < width) row[column + 1] = convert<Element>(gradient[1]);
}

/// A thread reads the entries of `between` that it wrote itself for the layer above.
template <class C, int kInputs, class Dx>
__global__ __launch_bounds__(kNarrowThreads<C>) void narrow_cells_backward(
    const __grid_constant__ CellLoopBackward<C> loop) {
  using T = typename C::T;
  constexpr int kBlockUnits = kNarrowThreads<C> / kWarp * kTileRows;
  constexpr int kInputTiles = parts_of(kWidestInput<C, kInputs>, kBlockUnits);
  constexpr int kKinds = C::kLstm || kInputs == 0 ? 1 : 2;
  __shared__ SharedRows<T, WeightColumns<C>::kChunks> gradients[2][kKinds];
  clear(gradients);
  const CellLayers<C>& all = loop.layers;
  const int unit = warp_index() * kTileRows + 2 * lane_group();
  const int64 sequence = int64{blockIdx.x} * kTileSequences + 2 * lane_in_group();
  int turn = 0;

#pragma unroll 1
  for (int layer = C::kLayers - 1; layer >= 0; --layer) {
    const auto& weights = all.weights[layer];
    BackwardPair<C> pairs[2] = {{loop, layer, sequence, unit}, {loop, layer, sequence + 1, unit}};
    const WeightColumns<C> hidden_columns(weights.hidden, C::kUnits, unit);
    WeightColumns<C> input_columns[kInputTiles > 0 ? kInputTiles : 1];
#pragma unroll
    for (int tile = 0; tile < kInputTiles; ++tile)
      input_columns[tile] = {weights.input, layer == 0 ? padded(kInputs) : C::kUnits,
                             tile * kBlockUnits + unit};

#pragma unroll 1
    for (int step = all.steps - 1; step >= 0; --step, turn ^= 1) {
      auto &of_hidden = gradients[turn][0], &of_input = gradients[turn][kKinds - 1];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const GateGradients<C> gates = pairs[i].retreat(loop, step);
#pragma unroll
        for (int g = 0; g < C::kGates; ++g) {
          const int row = g * C::kHidden + unit, room = C::kHidden - unit;
          store_pair<C::kEven>(of_hidden.row_of_sums(i) + row, room, gates.of_hidden[g]);
          if (kKinds == 2)
            store_pair<C::kEven>(of_input.row_of_sums(i) + row, room, gates.of_input[g]);
        }
      }
      __syncthreads();
      Pair sums[2];
      hidden_columns.apply(sums, of_hidden);
      pairs[0].add(sums[0]);
      pairs[1].add(sums[1]);
#pragma unroll
      for (int tile = 0; tile < kInputTiles; ++tile) {
        input_columns[tile].apply(sums, of_input);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const int64 row = all.time_of(step) * all.batch + sequence + i;
          const int column = tile * kBlockUnits + unit;
          const bool exists = sequence + i < all.batch;
          if (layer > 0) {
            store_pair<C::kEven>(loop.between + row * C::kHidden + column,
                                 exists ? C::kHidden - column : 0, pack<T>(sums[i]));
          } else if (loop.dx && exists) {
            store_gradient(static_cast<Dx*>(loop.dx) + row * kInputs, kInputs, column, sums[i]);
          }
        }
      }
    }
#pragma unroll
    for (const BackwardPair<C>& pair : pairs) pair.finish(loop);
  }
}

#pragma once

#include "recurrent_gradients.cuh"
#include "recurrent_narrow.cuh"

// The backward pass of narrow layers, with the same blocks and warps.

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

  template <class Rows>
  void apply(Pair (&results)[2], const Rows& gradients) const {
    // Each GEMM waits for the last into the same sums, so there are several.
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

/// To the layer below, or else to `dx`.
template <class Dx, class B, class C>
void store_input_gradient(const CellLoopBackward<C>& loop, int layer, int t, int sequence,
                          int column, Pair gradient) {
  const unsigned row = t * loop.layers.batch() + sequence;
  const bool exists = sequence < loop.layers.batch();
  const unsigned below = (layer - 1) * loop.layers.steps() * loop.layers.batch() + row;
  publish_pair<C::kEven>(at_row(loop.between + column, below, C::kHidden),
                         exists && layer > 0 ? C::kHidden - column : 0,
                         pack<typename C::T>(gradient));
  Dx* dx = at_row(static_cast<Dx*>(loop.dx) + column, row, B::kInputs);
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    if (exists && layer == 0 && loop.dx && column + i < B::kInputs)
      dx[i] = convert<Dx>(gradient[i]);
  }
}

template <class C, class B, class Dx>
__global__ __launch_bounds__(B::kThreads, 1) void narrow_cells_backward(
    const __grid_constant__ CellLoopBackward<C> loop) {
  wait_for_earlier_kernels();
  using T = typename C::T;
  constexpr int kBlockUnits = B::kWarps * kTileRows,
                kInputTiles = parts_of(B::kWidestInput, kBlockUnits);
  constexpr int kKinds = !C::kGru || B::kInputs == 0 ? 1 : 2;
  __shared__ SharedRows<T, B, WeightColumns<C>::kChunks> gradients[2][kKinds];
  const B block(loop.counter);
  clear(gradients);
  const CellLayers<C>& all = loop.layers;

  int side = 0;

#pragma unroll 1
  for (int turn = 0; turn < B::kLayers; ++turn) {
    const int layer = C::kLayers - 1 - block.first_turn - turn;
    const auto& weights = all.weights[layer];
    BackwardPair<C> pairs[B::kPairs];
#pragma unroll
    for (int i = 0; i < B::kPairs; ++i) pairs[i] = {loop, layer, block.sequence(i), B::unit()};
    const WeightColumns<C> hidden_columns(weights.hidden, C::kUnits, B::unit());
    WeightColumns<C> input_columns[kInputTiles > 0 ? kInputTiles : 1];
#pragma unroll
    for (int tile = 0; tile < kInputTiles; ++tile)
      input_columns[tile] = {weights.input, B::input_width(layer), tile * kBlockUnits + B::unit()};

#pragma unroll 1
    for (int step = all.steps() - 1; step >= 0; --step, side ^= 1) {
      auto &of_hidden = gradients[side][0], &of_input = gradients[side][kKinds - 1];
#pragma unroll
      for (int i = 0; i < B::kPairs; ++i) {
        if (block.is_fed()) pairs[i].wait_for_dy(all, step);
        const GateGradients<C> gates = pairs[i].retreat(loop, step);
#pragma unroll
        for (int g = 0; g < C::kGates; ++g) {
          const int row = g * C::kHidden + B::unit(), room = room_from<C::kHidden>(B::unit());
          store_pair<C::kEven>(of_hidden.row_of_sums(i) + row, room, gates.of_hidden[g]);
          if (kKinds == 2)
            store_pair<C::kEven>(of_input.row_of_sums(i) + row, room, gates.of_input[g]);
        }
      }
      __syncthreads();
      Pair sums[2];
      hidden_columns.apply(sums, of_hidden);
#pragma unroll
      for (int i = 0; i < B::kPairs; ++i) pairs[i].add(sums[i]);
#pragma unroll
      for (int tile = 0; tile < kInputTiles; ++tile) {
        input_columns[tile].apply(sums, of_input);
#pragma unroll
        for (int i = 0; i < B::kPairs; ++i)
          store_input_gradient<Dx, B>(loop, layer, all.time_of(step), block.sequence(i),
                                      tile * kBlockUnits + B::unit(), sums[i]);
      }
    }
#pragma unroll
    for (const BackwardPair<C>& pair : pairs) pair.finish(loop);
  }
}

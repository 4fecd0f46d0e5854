#pragma once

#include "recurrent_tiles.cuh"

// The arithmetic of LSTM and GRU cells, and all that they read and write. The fields are those of
// prim::CellLoop and prim::CellLoopBackward. A thread follows pairs of neighbouring units, each of
// one sequence, and keeps their state in float32 registers.

template <class Element, bool kIsLstm, int kWidth, int kDepth>
struct CellShape {
  using T = Element;
  static constexpr bool kLstm = kIsLstm;
  static constexpr int kGates = kLstm ? 4 : 3, kHidden = kWidth, kLayers = kDepth;
  static constexpr int kUnits = padded(kHidden), kRows = padded(kGates * kHidden);
  /// Whether every pair lies at a multiple of four bytes.
  static constexpr bool kEven = kHidden % 2 == 0;
};

template <class C>
struct CellLayers {
  using T = typename C::T;
  struct Weights {
    const T *input, *hidden, *input_bias, *hidden_bias;
  };

  int64 steps, batch, reverse;
  const int64* lengths;
  T* previous;
  float* cells;
  T* gates;
  Weights weights[C::kLayers];

  int time_of(int step) const { return reverse ? steps - 1 - step : step; }
};

template <class C>
struct CellLoop {
  using T = typename C::T;
  CellLayers<C> layers;
  const T *x, *h0, *c0;
  T *between, *y, *hn, *cn;
  unsigned* counter;
};

template <class C>
struct CellLoopBackward {
  using T = typename C::T;
  CellLayers<C> layers;
  const T* dy;
  int64 dy_step_stride, dy_sequence_stride;
  const T *dhn, *dcn;
  T *dx_gates, *dh_gates;
  /// The gradient that passes from a layer to the one below, [steps, batch, hidden].
  T* between;
  void* dx;
  T *dh0, *dc0;
  unsigned* counter;
};

inline float fast_sigmoid(float x) {
  constexpr float kLog2e = 1.442695041F;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(-kLog2e * x));
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(1 + x));
  return x;
}

/// Its relative error is at most that of rounding to float16.
inline float fast_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

/// Where a pair lies. One that does not exist reads zeros and writes nothing.
template <class C>
struct Place {
  using T = typename C::T;

  Place() = default;
  Place(const CellLayers<C>& all, int layer, int64 sequence, int unit)
      : exists(sequence < all.batch && unit < C::kUnits),
        unit(unit),
        sequence(sequence),
        first_row(layer * all.steps * all.batch),
        state_row(layer * all.batch + sequence),
        length(!exists       ? 0
               : all.lengths ? min(all.lengths[sequence], all.steps)
                             : all.steps) {}

  /// `row` is the address of its first unit, or of a gate's.
  unsigned load(const T* row) const {
    return load_pair<C::kEven>(row + unit, exists ? C::kHidden - unit : 0);
  }
  unsigned load_state(const T* states) const {
    return states ? load(states + state_row * C::kHidden) : 0;
  }
  void store_state(T* states, unsigned pair) const {
    if (states && exists)
      store_pair<C::kEven>(states + state_row * C::kHidden + unit, C::kHidden - unit, pair);
  }

  bool exists;
  int unit;
  int64 sequence, first_row, state_row;
  int length;
};

template <class C>
class ForwardPair {
  using T = typename C::T;

 public:
  ForwardPair() = default;
  ForwardPair(const CellLoop<C>& loop, int layer, int64 sequence, int unit)
      : at_(loop.layers, layer, sequence, unit),
        hidden_(at_.load_state(loop.h0)),
        cell_(unpack<T>(C::kLstm ? at_.load_state(loop.c0) : 0)) {
    const bool is_top = layer == C::kLayers - 1;
    output_ = is_top ? loop.y : loop.between + at_.first_row * C::kUnits;
    output_width_ = is_top ? C::kHidden : C::kUnits;
  }

  unsigned hidden() const { return hidden_; }

  /// This pair of each gate in a row of all gates, such as a bias. Zeros if there is no row.
  void load_gates(unsigned (&to)[C::kGates], const T* row) const {
#pragma unroll
    for (int g = 0; g < C::kGates; ++g) to[g] = row ? at_.load(row + g * C::kHidden) : 0;
  }
  /// The same from the input product, for a layer that is given that.
  void load_product(unsigned (&to)[C::kGates], const CellLoop<C>& loop, int t) const {
    load_gates(to, loop.x + (t * loop.layers.batch + at_.sequence) * (C::kGates * C::kHidden));
  }

  /// Makes the state that of before time `t`, for the backward pass and for other blocks.
  void publish(const CellLayers<C>& all, int t) const {
    if (at_.exists) publish_pair<true>(all.previous + entry(all, t), 2, hidden_);
  }

  /// Takes the results of the two products, biases included.
  void advance(const CellLoop<C>& loop, int step, const Pair (&x)[C::kGates],
               const Pair (&h)[C::kGates]) {
    const CellLayers<C>& all = loop.layers;
    const int t = all.time_of(step);
    const bool live = t < at_.length;
    const Pair previous = unpack<T>(hidden_), before = cell_;
    Pair y;
    Pack<unsigned, 4> kept;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float first = fast_sigmoid(x[0][i] + h[0][i]), second = fast_sigmoid(x[1][i] + h[1][i]);
      float candidate, fourth;
      if constexpr (C::kLstm) {
        candidate = fast_tanh(x[2][i] + h[2][i]);
        fourth = fast_sigmoid(x[3][i] + h[3][i]);
        const float cell = second * before[i] + first * candidate;
        y[i] = fourth * fast_tanh(cell);
        cell_[i] = live ? cell : before[i];
      } else {
        fourth = h[2][i];
        candidate = fast_tanh(x[2][i] + first * fourth);
        y[i] = candidate + second * (previous[i] - candidate);
      }
      kept.values[2 * i] = pack_pair<T>(first, second);
      kept.values[2 * i + 1] = pack_pair<T>(candidate, fourth);
    }
    if (live) hidden_ = pack<T>(y);

    if (step + 1 < all.steps) publish(all, all.time_of(step + 1));
    store_pair<C::kEven>(output_ + (t * all.batch + at_.sequence) * output_width_ + at_.unit,
                         at_.exists ? output_width_ - at_.unit : 0, live ? hidden_ : 0);
    if (all.gates && at_.exists) {
      *reinterpret_cast<Pack<unsigned, 4>*>(all.gates + 4 * entry(all, t)) = kept;
      if constexpr (C::kLstm) *reinterpret_cast<Pair*>(all.cells + entry(all, t)) = before;
    }
  }

  void finish(const CellLoop<C>& loop) const {
    at_.store_state(loop.hn, hidden_);
    if constexpr (C::kLstm) at_.store_state(loop.cn, pack<T>(cell_));
  }

 private:
  int64 entry(const CellLayers<C>& all, int t) const {
    return (at_.first_row + t * all.batch + at_.sequence) * C::kUnits + at_.unit;
  }

  Place<C> at_;
  unsigned hidden_;
  Pair cell_;
  T* output_;
  int output_width_;
};

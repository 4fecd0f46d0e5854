#pragma once

#include "recurrent_exchange.cuh"

// The arithmetic of recurrent cells, and all that they read and write. The fields are those of
// prim::CellLoop and prim::CellLoopBackward. A thread follows pairs of neighbouring units, each of
// one sequence, and keeps their state in float32 registers.

/// kCell is a prim::Cell.
template <class Element, int kCell, int kWidth, int kLayerCount>
struct CellShape {
  using T = Element;
  static constexpr bool kLstm = kCell == 0, kGru = kCell == 1, kElman = kCell >= 2,
                        kRelu = kCell == 3;
  static constexpr int kGates = kLstm ? 4 : kGru ? 3 : 1, kKept = kElman ? 1 : 4;
  static constexpr int kHidden = kWidth, kLayers = kLayerCount;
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

  int64 step_count, sequence_count, reverse;
  const int64* lengths;
  T* previous;
  float* cells;
  T* gates;
  Weights weights[C::kLayers];

  int steps() const { return static_cast<int>(step_count); }
  int batch() const { return static_cast<int>(sequence_count); }
  int direction() const { return 1 - 2 * static_cast<int>(reverse); }
  int time_of(int step) const {
    return static_cast<int>(reverse) * (steps() - 1) + direction() * step;
  }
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
  /// The gradients of the outputs of all layers but the last, with no padding.
  T* between;
  void* dx;
  T *dh0, *dc0;
  unsigned* counter;
};

inline float fast_sigmoid(float x) {
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(1 + fast_exp2(-kLog2e * x)));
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
  Place(const CellLayers<C>& all, int layer, int sequence, int unit)
      : exists(sequence < all.batch() && unit < C::kUnits),
        unit(unit),
        length(!exists       ? 0
               : all.lengths ? min(all.lengths[sequence], all.step_count)
                             : all.steps()),
        layer(layer),
        sequence(sequence) {}

  /// How many units there are from this pair on.
  int room() const { return !exists ? 0 : C::kHidden == C::kUnits ? 2 : C::kHidden - unit; }
  /// In a tensor [steps, batch, ...], and in one [layers, steps, batch, ...].
  unsigned row(const CellLayers<C>& all, int t) const { return t * all.batch() + sequence; }
  unsigned stacked_row(const CellLayers<C>& all, int t) const {
    return row(all, layer * all.steps() + t);
  }

  unsigned load_state(const CellLayers<C>& all, const T* states) const {
    return load_pair<C::kEven>(at_row(states + unit, row(all, layer), C::kHidden),
                               states ? room() : 0);
  }
  void store_state(const CellLayers<C>& all, T* states, unsigned pair) const {
    store_pair<C::kEven>(at_row(states + unit, row(all, layer), C::kHidden), states ? room() : 0,
                         pair);
  }

  bool exists;
  int unit, length, layer, sequence;
};

template <class C>
class ForwardPair {
  using T = typename C::T;

 public:
  ForwardPair() = default;
  ForwardPair(const CellLoop<C>& loop, int layer, int sequence, int unit)
      : at_(loop.layers, layer, sequence, unit),
        hidden_(at_.load_state(loop.layers, loop.h0)),
        cell_(unpack<T>(C::kLstm ? at_.load_state(loop.layers, loop.c0) : 0)) {
    const bool is_top = layer == C::kLayers - 1;
    output_ =
        unit + (is_top ? loop.y
                       : at_row(loop.between, layer * loop.layers.steps() * loop.layers.batch(),
                                C::kUnits));
    output_width_ = is_top ? C::kHidden : C::kUnits;
    output_room_ = is_top || !at_.exists ? at_.room() : 2;
  }

  unsigned hidden() const { return hidden_; }

  /// This pair of each gate in a bias, which may be null.
  void load_bias(unsigned (&to)[C::kGates], const T* bias) const {
    load_gates(to, bias + at_.unit, bias ? at_.room() : 0);
  }
  /// The same from the input GEMM, for a layer that is given that.
  void load_gemm(unsigned (&to)[C::kGates], const CellLoop<C>& loop, int t) const {
    load_gates(to, at_row(loop.x + at_.unit, at_.row(loop.layers, t), C::kGates * C::kHidden),
               at_.room());
  }

  /// Stores the state as that before `step`, for the backward pass and for other blocks.
  void publish(const CellLayers<C>& all, int step) const {
    publish_pair<true>(
        at_row(all.previous + at_.unit, at_.stacked_row(all, all.time_of(step)), C::kUnits),
        at_.exists && step < all.steps() ? 2 : 0, hidden_);
  }

  /// Takes the results of the two GEMMs, biases included.
  void advance(const CellLoop<C>& loop, int step, const Pair (&x)[C::kGates],
               const Pair (&h)[C::kGates]) {
    const CellLayers<C>& all = loop.layers;
    const int t = all.time_of(step);
    const bool live = t < at_.length;
    const Pair before = cell_;
    Pack<unsigned, C::kKept> kept;
    const Pair y = activate(x, h, live, kept);
    if (live) hidden_ = pack<T>(y);

    publish(all, step + 1);
    publish_pair<C::kEven>(at_row(output_, at_.row(all, t), output_width_), output_room_,
                           live ? hidden_ : 0);
    if (all.gates && at_.exists) {
      const unsigned row = at_.stacked_row(all, t);
      *reinterpret_cast<decltype(kept)*>(
          at_row(all.gates + C::kKept * at_.unit, row, C::kKept * C::kUnits)) = kept;
      if constexpr (C::kLstm)
        *reinterpret_cast<Pair*>(at_row(all.cells + at_.unit, row, C::kUnits)) = before;
    }
  }

  void finish(const CellLoop<C>& loop) const {
    at_.store_state(loop.layers, loop.hn, hidden_);
    if constexpr (C::kLstm) at_.store_state(loop.layers, loop.cn, pack<T>(cell_));
  }

 private:
  Pair activate(const Pair (&x)[1], const Pair (&h)[1], bool, Pack<unsigned, 1>& kept) {
    Pair y = x[0] + h[0];
    for (float& value : y.values) value = !C::kRelu ? fast_tanh(value) : value < 0 ? 0 : value;
    kept.values[0] = pack<T>(y);
    return y;
  }

  /// Moves an LSTM's cell on, if its sequence is `live`.
  Pair activate(const Pair (&x)[C::kGates], const Pair (&h)[C::kGates], bool live,
                Pack<unsigned, 4>& kept) {
    const Pair previous = unpack<T>(hidden_);
    Pair y;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float first = fast_sigmoid(x[0][i] + h[0][i]), second = fast_sigmoid(x[1][i] + h[1][i]);
      float candidate, fourth;
      if constexpr (C::kLstm) {
        candidate = fast_tanh(x[2][i] + h[2][i]);
        fourth = fast_sigmoid(x[3][i] + h[3][i]);
        const float cell = second * cell_[i] + first * candidate;
        y[i] = fourth * fast_tanh(cell);
        cell_[i] = live ? cell : cell_[i];
      } else {
        fourth = h[2][i];
        candidate = fast_tanh(x[2][i] + first * fourth);
        y[i] = candidate + second * (previous[i] - candidate);
      }
      kept.values[2 * i] = pack_pair<T>(first, second);
      kept.values[2 * i + 1] = pack_pair<T>(candidate, fourth);
    }
    return y;
  }

  static void load_gates(unsigned (&to)[C::kGates], const T* first, int room) {
#pragma unroll
    for (int g = 0; g < C::kGates; ++g) to[g] = load_pair<C::kEven>(first + g * C::kHidden, room);
  }

  Place<C> at_;
  unsigned hidden_;
  Pair cell_;
  T* output_;
  int output_width_, output_room_;
};

#pragma once

#include "recurrent_cells.cuh"

/// Of the results of the input product and of the recurrent one, as pairs.
template <class C>
struct GateGradients {
  unsigned of_input[C::kGates], of_hidden[C::kGates];
};

/// ForwardPair's steps, undone from the last to the first.
template <class C>
class BackwardPair {
  using T = typename C::T;

 public:
  BackwardPair() = default;
  BackwardPair(const CellLoopBackward<C>& loop, int layer, int64 sequence, int unit)
      : at_(loop.layers, layer, sequence, unit),
        dh_(unpack<T>(at_.load_state(loop.dhn))),
        dc_(unpack<T>(C::kLstm ? at_.load_state(loop.dcn) : 0)) {
    const bool is_top = layer == C::kLayers - 1;
    dy_ = is_top ? loop.dy : loop.between;
    dy_stride_ = is_top ? loop.dy_step_stride : loop.layers.batch * C::kHidden;
    if (dy_) dy_ += sequence * (is_top ? loop.dy_sequence_stride : C::kHidden);
    fetch(loop.layers, loop.layers.steps - 1);
  }

  /// Writes the gradients of the gates, and starts to load what the step before needs.
  GateGradients<C> retreat(const CellLoopBackward<C>& loop, int step) {
    const CellLayers<C>& all = loop.layers;
    const int t = all.time_of(step);
    const bool live = t < at_.length;
    const Pair dy = unpack<T>(dy_now_), before = C::kLstm ? cell_ : unpack<T>(previous_);
    Pair d[4];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const Pair low = unpack<T>(gates_.values[2 * i]), high = unpack<T>(gates_.values[2 * i + 1]);
      const float first = low[0], second = low[1], candidate = high[0], fourth = high[1];
      const float dh = dy[i] + dh_[i];
      if constexpr (C::kLstm) {
        const float squashed = fast_tanh(second * before[i] + first * candidate);
        const float dc = dc_[i] + dh * fourth * (1 - squashed * squashed);
        d[0][i] = dc * candidate * first * (1 - first);
        d[1][i] = dc * before[i] * second * (1 - second);
        d[2][i] = dc * first * (1 - candidate * candidate);
        d[3][i] = dh * squashed * fourth * (1 - fourth);
        if (live) dc_[i] = dc * second, dh_[i] = 0;
      } else {
        d[2][i] = dh * (1 - second) * (1 - candidate * candidate);
        d[0][i] = d[2][i] * fourth * first * (1 - first);
        d[1][i] = dh * (before[i] - candidate) * second * (1 - second);
        d[3][i] = d[2][i] * first;
        if (live) dh_[i] = dh * second;
      }
    }
    GateGradients<C> result;
#pragma unroll
    for (int g = 0; g < C::kGates; ++g) {
      result.of_input[g] = live ? pack<T>(d[g]) : 0;
      result.of_hidden[g] = live ? pack<T>(d[!C::kLstm && g == 2 ? 3 : g]) : 0;
    }
    const int64 row = row_at(all, t) * C::kRows;
    if constexpr (!C::kLstm) publish(loop.dh_gates + row, result.of_hidden);
    publish(loop.dx_gates + row, result.of_input);
    if (step > 0) fetch(all, step - 1);
    return result;
  }

  /// What reaches the state through the recurrent product.
  void add(Pair product) {
    dh_[0] += product[0];
    dh_[1] += product[1];
  }

  void finish(const CellLoopBackward<C>& loop) const {
    at_.store_state(loop.dh0, pack<T>(dh_));
    if constexpr (C::kLstm) at_.store_state(loop.dc0, pack<T>(dc_));
  }

 private:
  int64 row_at(const CellLayers<C>& all, int t) const {
    return at_.first_row + t * all.batch + at_.sequence;
  }

  void publish(T* row, const unsigned (&gates)[C::kGates]) const {
    if (!at_.exists) return;
#pragma unroll
    for (int g = 0; g < C::kGates; ++g)
      publish_pair<C::kEven>(row + g * C::kHidden + at_.unit, C::kHidden - at_.unit, gates[g]);
#pragma unroll
    for (int spare = C::kGates * C::kHidden; spare < C::kRows; ++spare) {
      if (at_.unit == 0) publish_pair<false>(row + spare, 1, 0);
    }
  }

  void fetch(const CellLayers<C>& all, int step) {
    if (!at_.exists) return;
    const int t = all.time_of(step);
    const int64 entry = row_at(all, t) * C::kUnits + at_.unit;
    gates_ = *reinterpret_cast<const Pack<unsigned, 4>*>(all.gates + 4 * entry);
    if constexpr (C::kLstm) {
      cell_ = *reinterpret_cast<const Pair*>(all.cells + entry);
    } else {
      previous_ = load_pair<true>(all.previous + entry, 2);
    }
    if (dy_) dy_now_ = at_.load(dy_ + t * dy_stride_);
    if (step < kStepsAhead) return;
    const int ahead = all.time_of(step - kStepsAhead);
    const int64 later = row_at(all, ahead) * C::kUnits + at_.unit;
    prefetch(all.gates + 4 * later);
    C::kLstm ? prefetch(all.cells + later) : prefetch(all.previous + later);
    if (dy_ && at_.unit < C::kHidden) prefetch(dy_ + ahead * dy_stride_ + at_.unit);
  }

  Place<C> at_;
  Pair dh_, dc_;
  const T* dy_;
  int64 dy_stride_;
  // What the next call of `retreat` needs.
  Pack<unsigned, 4> gates_{};
  Pair cell_{};
  unsigned previous_ = 0, dy_now_ = 0;
};

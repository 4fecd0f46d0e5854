#pragma once

#include "recurrent_cells.cuh"

/// Of the results of the input GEMM and of the recurrent one, as pairs.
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
  BackwardPair(const CellLoopBackward<C>& loop, int layer, int sequence, int unit)
      : at_(loop.layers, layer, sequence, unit),
        dh_(unpack<T>(at_.load_state(loop.layers, loop.dhn))),
        dc_(unpack<T>(C::kLstm ? at_.load_state(loop.layers, loop.dcn) : 0)) {
    const bool is_top = layer == C::kLayers - 1;
    dy_ = is_top
              ? loop.dy
              : at_row(loop.between, layer * loop.layers.steps() * loop.layers.batch(), C::kHidden);
    dy_stride_ = is_top ? loop.dy_step_stride : loop.layers.batch() * C::kHidden;
    dy_room_ = dy_ ? at_.room() : 0;
    dy_ += unit + sequence * (is_top ? loop.dy_sequence_stride : C::kHidden);
    fetch(loop.layers, loop.layers.steps() - 1);
  }

  /// For a layer below one that another block runs.
  void wait_for_dy(const CellLayers<C>& all, int step) {
    while (is_absent(dy_now_)) dy_now_ = peek_pair<C::kEven>(sources(all, step).dy, dy_room_);
  }

  /// Writes the gradients of the gates, and starts to load what the step before needs.
  GateGradients<C> retreat(const CellLoopBackward<C>& loop, int step) {
    const CellLayers<C>& all = loop.layers;
    const int t = all.time_of(step);
    const bool live = t < at_.length;
    Pair d[4];
    differentiate(d, gates_, live);
    GateGradients<C> result;
#pragma unroll
    for (int g = 0; g < C::kGates; ++g) {
      result.of_input[g] = live ? pack<T>(d[g]) : 0;
      result.of_hidden[g] = live ? pack<T>(d[C::kGru && g == 2 ? 3 : g]) : 0;
    }
    const unsigned row = at_.stacked_row(all, t);
    if constexpr (C::kGru)
      publish(at_row(loop.dh_gates + at_.unit, row, C::kRows), result.of_hidden);
    publish(at_row(loop.dx_gates + at_.unit, row, C::kRows), result.of_input);
    fetch(all, max(step - 1, 0));
    return result;
  }

  /// What reaches the state through the recurrent GEMM.
  void add(Pair gemm) {
    dh_[0] += gemm[0];
    dh_[1] += gemm[1];
  }

  void finish(const CellLoopBackward<C>& loop) const {
    at_.store_state(loop.layers, loop.dh0, pack<T>(dh_));
    if constexpr (C::kLstm) at_.store_state(loop.layers, loop.dc0, pack<T>(dc_));
  }

 private:
  /// These give each gate's gradient, and leave in `dh_` what passes the recurrent GEMM by.
  void differentiate(Pair (&d)[4], const Pack<unsigned, 1>& kept, bool live) {
    const Pair dh = unpack<T>(dy_now_) + dh_, y = unpack<T>(kept.values[0]);
#pragma unroll
    for (int i = 0; i < 2; ++i)
      d[0][i] = !C::kRelu ? dh[i] * (1 - y[i] * y[i]) : y[i] <= 0 ? 0 : dh[i];
    if (live) dh_ = {};
  }
  void differentiate(Pair (&d)[4], const Pack<unsigned, 4>& kept, bool live) {
    const Pair dy = unpack<T>(dy_now_), before = C::kLstm ? cell_ : unpack<T>(previous_);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const Pair low = unpack<T>(kept.values[2 * i]), high = unpack<T>(kept.values[2 * i + 1]);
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
  }

  void publish(T* first, const unsigned (&gates)[C::kGates]) const {
#pragma unroll
    for (int g = 0; g < C::kGates; ++g)
      publish_pair<C::kEven>(first + g * C::kHidden, at_.room(), gates[g]);
#pragma unroll
    for (int spare = C::kGates * C::kHidden; spare < C::kRows; ++spare)
      publish_pair<false>(first + spare, at_.exists && at_.unit == 0 ? 1 : 0, 0);
  }

  /// Where a step's values lie. The state is an LSTM's cell or a GRU's hidden state.
  struct Sources {
    const T* gates;
    const void* state;
    const T* dy;
  };
  Sources sources(const CellLayers<C>& all, int step) const {
    const int t = all.time_of(step);
    const unsigned row = at_.stacked_row(all, t);
    const void* cell = at_row(all.cells + at_.unit, row, C::kUnits);
    return {at_row(all.gates + C::kKept * at_.unit, row, C::kKept * C::kUnits),
            C::kLstm ? cell : at_row(all.previous + at_.unit, row, C::kUnits),
            dy_ + t * dy_stride_};
  }

  void fetch(const CellLayers<C>& all, int step) {
    const Sources now = sources(all, step), later = sources(all, max(step - kStepsAhead, 0));
    dy_now_ = peek_pair<C::kEven>(now.dy, dy_room_);
    if (dy_room_ > 0) prefetch_line(later.dy);
    if (!at_.exists) return;
    gates_ = *reinterpret_cast<const decltype(gates_)*>(now.gates);
    if constexpr (C::kLstm) {
      cell_ = *static_cast<const Pair*>(now.state);
    } else if constexpr (C::kGru) {
      previous_ = *static_cast<const unsigned*>(now.state);
    }
    prefetch_line(later.gates);
    if constexpr (!C::kElman) prefetch_line(later.state);
  }

  Place<C> at_;
  Pair dh_, dc_;
  const T* dy_;
  int64 dy_stride_;
  int dy_room_;
  // What the next call of `retreat` needs.
  Pack<unsigned, C::kKept> gates_{};
  Pair cell_{};
  unsigned previous_ = 0, dy_now_ = 0;
};

#pragma once

#include "fault.h"
#include "logit_sweep.cuh"

using mezzo::cuda::Fault;
using mezzo::cuda::FaultLog;

// The two ways in which a linear loss weighs its logits, and the end of its forward pass. Biases,
// peaks and totals are logarithms to base 2 here, which saves each logit a multiplication.

inline Pack<float, 2> pair_of(const float (&terms)[kSweepTile], int i) {
  return *reinterpret_cast<const Pack<float, 2>*>(terms + LogitShare::column(i));
}

/// The total of 2^(logit - peak) over some classes.
struct alignas(8) Mass {
  float peak, total;
};

/// Owns inputs and sweeps over classes, weighing each by 2^(logit - the peak so far). So the
/// likeliest class weighs exactly 1, and a confident row's small gradient is not lost in rounding.
class SoftmaxWeigher {
 public:
  /// The bias, which is -infinity beyond the last class.
  static constexpr int kTerms = 1;
  struct Arguments {
    /// [parts, rows]
    Mass* masses;
    int64 rows;
  };

  SoftmaxWeigher(const Arguments& arguments, int row) : arguments_(arguments), row_(row) {}

  template <int kPanels>
  void weigh(float (&logits)[LogitShare::kCount], const float (&terms)[kTerms][kSweepTile],
             float (&sums)[kPanels][kPanelColumns / 2]) {
    float peaks[2] = {masses_[0].peak, masses_[1].peak};
#pragma unroll
    for (int i = 0; i < LogitShare::kCount; ++i) {
      logits[i] = fmaf(logits[i], kLog2e, pair_of(terms[0], i).values[i % 2]);
      peaks[LogitShare::row(i)] = fmaxf(peaks[LogitShare::row(i)], logits[i]);
    }
    float decays[2];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float peak = across_lanes<kRowLanes>(peaks[r], fmaxf);
      decays[r] = fast_exp2(masses_[r].peak - peak);
      masses_[r] = {peak, masses_[r].total * decays[r]};
    }
#pragma unroll
    for (int i = 0; i < LogitShare::kCount; ++i) {
      Mass& mass = masses_[LogitShare::row(i)];
      mass.total += logits[i] = fast_exp2(logits[i] - mass.peak);
    }
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
#pragma unroll
      for (int i = 0; i < kPanelColumns / 2; ++i) sums[panel][i] *= decays[LogitShare::row(i)];
    }
  }

  void finish() const {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const Mass mass{masses_[r].peak, sum_across_lanes<kRowLanes>(masses_[r].total)};
      if (threadIdx.x % 4 == 0 && row_ + 8 * r < arguments_.rows)
        arguments_.masses[blockIdx.y * arguments_.rows + row_ + 8 * r] = mass;
    }
  }

 private:
  /// Finite, as a class that is masked by -infinity must weigh 0 and not NaN.
  static constexpr float kNoPeak = -3.4e38F;

  const Arguments& arguments_;
  int row_;
  Mass masses_[2] = {{kNoPeak, 0}, {kNoPeak, 0}};
};

/// Owns classes and sweeps over inputs, weighing each by the gradient of its logit.
template <class T>
class GradientWeigher {
 public:
  enum Term { kLogTotal, kDloss, kTarget, kTerms };
  struct Arguments {
    /// Optional.
    const T* bias;
    /// [parts, rows]
    float* dbias;
    int64 rows, classes;
  };

  GradientWeigher(const Arguments& arguments, int row) : arguments_(arguments), row_(row) {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      biases_[r] = row + 8 * r >= arguments.classes ? lowest<float>()
                   : arguments.bias == nullptr
                       ? 0
                       : convert<float>(arguments.bias[row + 8 * r]) * kLog2e;
    }
  }

  template <class Sums>
  void weigh(float (&logits)[LogitShare::kCount], const float (&terms)[kTerms][kSweepTile],
             Sums& /*sums*/) {
#pragma unroll
    for (int i = 0; i < LogitShare::kCount; ++i) {
      logits[i] = fast_exp2(fmaf(logits[i], kLog2e, biases_[LogitShare::row(i)]) -
                            pair_of(terms[kLogTotal], i).values[i % 2]);
    }
    if (has_a_target(terms[kTarget])) {
      const float classes[2] = {static_cast<float>(row_), static_cast<float>(row_ + 8)};
#pragma unroll
      for (int i = 0; i < LogitShare::kCount; ++i)
        logits[i] -=
            pair_of(terms[kTarget], i).values[i % 2] == classes[LogitShare::row(i)] ? 1 : 0;
    }
#pragma unroll
    for (int i = 0; i < LogitShare::kCount; ++i)
      totals_[LogitShare::row(i)] += logits[i] *= pair_of(terms[kDloss], i).values[i % 2];
  }

  void finish() const {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float total = sum_across_lanes<kRowLanes>(totals_[r]);
      if (threadIdx.x % 4 == 0 && row_ + 8 * r < arguments_.rows)
        arguments_.dbias[blockIdx.y * arguments_.rows + row_ + 8 * r] = total;
    }
  }

 private:
  /// Whether any of the warp's 16 classes is a target in this tile. Mostly none is.
  bool has_a_target(const float (&targets)[kSweepTile]) const {
    using Four = Pack<float, kSweepTile / kWarp>;
    const Four own = reinterpret_cast<const Four*>(targets)[threadIdx.x % kWarp];
    const float first = row_ / 16 * 16;
    bool has = false;
#pragma unroll
    for (const float target : own.values) has |= target >= first && target < first + 16;
    return __any_sync(~0U, has);
  }

  const Arguments& arguments_;
  int row_;
  float biases_[2], totals_[2] = {};
};

template <class T>
struct JoinPartsArguments {
  const T *input, *weight, *bias;
  int64 input_stride, weight_stride, rows, width, classes, parts;
  const int64* targets;
  int64 ignore_index;
  const Mass* masses;
  const float* sums;
  float *losses, *log_totals, *slopes;
  const char* op;
  FaultLog log;
};

/// A warp joins what the sweeps found for one row, and sets the row's target against it.
template <class T, int kPanels>
__global__ void join_loss_parts(const __grid_constant__ JoinPartsArguments<T> arguments) {
  wait_for_earlier_kernels();
  constexpr int kWidth = kPanels * kPanelColumns, kEach = kWidth / kWarp;
  const int64 row = (static_cast<int64>(blockIdx.x) * blockDim.x + threadIdx.x) / kWarp;
  const int lane = threadIdx.x % kWarp;
  if (row >= arguments.rows) return;
  const int64 target = arguments.targets[row];
  const bool is_ignored = target == arguments.ignore_index;
  const bool counts = !is_ignored && target >= 0 && target < arguments.classes;
  if (!counts && !is_ignored && lane == 0)
    arguments.log.report({Fault::kBadIndex, arguments.op, target, arguments.classes});

  float peak = lowest<float>(), total = 0, sums[kEach] = {};
  for (int64 part = 0; part < arguments.parts; ++part)
    peak = fmaxf(peak, arguments.masses[part * arguments.rows + row].peak);
  for (int64 part = 0; part < arguments.parts; ++part) {
    const int64 at = part * arguments.rows + row;
    const float share = exp2f(arguments.masses[at].peak - peak);
    total += share * arguments.masses[at].total;
#pragma unroll
    for (int i = 0; i < kEach; ++i)
      sums[i] += share * arguments.sums[at * kWidth + i * kWarp + lane];
  }

  float logit = 0;
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const int column = i * kWarp + lane;
    if (column >= arguments.width) continue;
    const float weight =
        counts ? convert<float>(arguments.weight[target * arguments.weight_stride + column]) : 0;
    logit += weight * convert<float>(arguments.input[row * arguments.input_stride + column]);
    arguments.slopes[row * arguments.width + column] = counts ? sums[i] / total - weight : 0;
  }
  logit = sum_across_lanes<kWarp>(logit);
  if (lane != 0) return;
  if (counts && arguments.bias != nullptr) logit += convert<float>(arguments.bias[target]);
  const float log_total = (peak + log2f(total)) / kLog2e, loss = log_total - logit;
  arguments.log_totals[row] = log_total;
  // The target's logit was summed twice, in different orders, so a loss of 0 may come out below it.
  arguments.losses[row] = !counts || loss < 0 ? 0 : loss;
}

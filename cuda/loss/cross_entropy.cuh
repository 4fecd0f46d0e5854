#pragma once

#include "fault.h"
#include "loop.cuh"
#include "math.cuh"
#include "tensor_cores.cuh"

using mezzo::cuda::Fault;
using mezzo::cuda::FaultLog;

template <class Logit, class T>
struct CrossEntropyArguments {
  const Logit* logits;
  int64 classes, row_stride;
  const int64* targets;
  int64 ignore_index;
  T *losses, *peaks, *log_sums;
  /// Both optional.
  T* spreads;
  const T* weights;
  const char* op;
  FaultLog log;

  /// The weighted loss that one class would have as the target.
  __device__ T spread_of(Logit logit, int64 column, T peak, T log_sum) const {
    return (log_sum - (convert<T>(logit) - peak)) * (weights != nullptr ? weights[column] : 1);
  }

  __device__ void store(int64 row, T loss, T peak, T log_sum, T spread) const {
    losses[row] = loss;
    peaks[row] = peak;
    log_sums[row] = log_sum;
    if (spreads != nullptr) spreads[row] = spread;
  }

  /// For a row that is not ignored.
  __device__ void finish(int64 row, const Logit* own_logits, T peak, T log_sum, T spread) const {
    const int64 target = targets[row];
    T loss = 0;
    if (target >= 0 && target < classes) {
      loss = log_sum - (convert<T>(own_logits[target]) - peak);
    } else {
      log.report({Fault::kBadIndex, op, target, classes});
    }
    store(row, loss, peak, log_sum, spread);
  }
};

/// The sum of exp(x - peak) over the values seen so far, rescaled whenever the peak rises.
template <class T>
struct RunningSoftmax {
  T peak = lowest<T>(), sum = 0;

  __device__ void raise_to(T new_peak) {
    if (new_peak > peak) sum *= exp(peak - new_peak), peak = new_peak;
  }

  template <class Logit, int kCount>
  __device__ void add(const Pack<Logit, kCount>& pack) {
    T top = peak;
#pragma unroll
    for (const Logit& logit : pack.values) top = fmax(top, convert<T>(logit));
    raise_to(top);
    // While every value is masked by -inf, x - peak would be NaN.
    const T shift = peak == lowest<T>() ? 0 : peak;
#pragma unroll
    for (const Logit& logit : pack.values) {
      const T shifted = convert<T>(logit) - shift;
      // The quick form is off by a millionth, which is nothing beside a 16-bit logit's own error.
      if constexpr (sizeof(Logit) == 2) {
        sum += fast_exp2(shifted * kLog2e);
      } else {
        sum += exp(shifted);
      }
    }
  }
};

/// Gives `visit` this thread's share of a row, a pack at a time, with the pack's first column. Rows
/// of any length are read 16 bytes at a time, between a short head and a short tail.
template <class Logit, class Visit>
__device__ void for_each_pack(const Logit* logits, int64 classes, Visit visit) {
  constexpr int kLanes = 16 / sizeof(Logit), kInFlight = 3;
  const int64 head =
      min(classes, static_cast<int64>(-reinterpret_cast<uint64>(logits) % 16 / sizeof(Logit)));
  const int64 packs = (classes - head) / kLanes, tail = head + packs * kLanes + threadIdx.x;
  if (threadIdx.x < head) visit(Pack<Logit, 1>{logits[threadIdx.x]}, threadIdx.x);
  for (int64 first = threadIdx.x; first < packs; first += kInFlight * blockDim.x) {
    Pack<Logit, kLanes> loaded[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i)
      loaded[i] = reinterpret_cast<const Pack<Logit, kLanes>*>(
          logits + head)[min(first + i * blockDim.x, packs - 1)];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (const int64 pack = first + i * blockDim.x; pack < packs)
        visit(loaded[i], head + pack * kLanes);
    }
  }
  if (tail < classes) visit(Pack<Logit, 1>{logits[tail]}, tail);
}

/// Stores the zeros of the block's row if it is ignored.
template <class Logit, class T>
__device__ bool skips_row(const CrossEntropyArguments<Logit, T>& arguments) {
  const bool is_ignored = arguments.targets[blockIdx.x] == arguments.ignore_index;
  if (is_ignored && threadIdx.x == 0) arguments.store(blockIdx.x, 0, 0, 0, 0);
  return is_ignored;
}

/// One block reads one row, or a copy of it: once, and for a spread again.
template <class Logit, class T>
__device__ void find_loss(const CrossEntropyArguments<Logit, T>& arguments, const Logit* logits) {
  const auto add = [](T a, T b) { return a + b; };
  RunningSoftmax<T> softmax;
  for_each_pack(logits, arguments.classes, [&](const auto& pack, int64) { softmax.add(pack); });
  softmax.raise_to(across_block(softmax.peak, [](T a, T b) { return fmax(a, b); }));
  const T log_sum = log(across_block(softmax.sum, add));

  T spread = 0;
  if (arguments.spreads != nullptr) {
    for_each_pack(logits, arguments.classes, [&](const auto& pack, int64 column) {
      // Apart, so that a pack without weights tests for them only once.
      if (arguments.weights == nullptr) {
#pragma unroll
        for (const Logit& logit : pack.values)
          spread += log_sum - (convert<T>(logit) - softmax.peak);
        return;
      }
#pragma unroll
      for (const Logit& logit : pack.values)
        spread += arguments.spread_of(logit, column++, softmax.peak, log_sum);
    });
    spread = across_block(spread, add);
  }
  if (threadIdx.x == 0) arguments.finish(blockIdx.x, logits, softmax.peak, log_sum, spread);
}

template <class Logit, class T>
struct ShortCrossEntropyArguments {
  CrossEntropyArguments<Logit, T> loss;
  int64 rows;
};

/// kLanes neighbouring threads share a row.
template <class Logit, class T, int kLanes>
__global__ void short_cross_entropy(
    const __grid_constant__ ShortCrossEntropyArguments<Logit, T> arguments) {
  wait_for_earlier_kernels();
  const CrossEntropyArguments<Logit, T>& loss = arguments.loss;
  const int64 own_row = (static_cast<int64>(blockIdx.x) * blockDim.x + threadIdx.x) / kLanes;
  // Threads beyond the last row repeat it, as a shuffle needs the whole warp.
  const int64 row = min(own_row, arguments.rows - 1);
  const int lane = threadIdx.x % kLanes, classes = loss.classes;
  const Logit* logits = loss.logits + row * loss.row_stride;

  T peak = lowest<T>(), sum = 0, spread = 0;
  for (int i = lane; i < classes; i += kLanes) peak = fmax(peak, convert<T>(logits[i]));
  peak = across_lanes<kLanes>(peak, [](T a, T b) { return fmax(a, b); });
  for (int i = lane; i < classes; i += kLanes) sum += exp(convert<T>(logits[i]) - peak);
  const T log_sum = log(sum_across_lanes<kLanes>(sum));
  if (loss.spreads != nullptr) {
    for (int i = lane; i < classes; i += kLanes)
      spread += loss.spread_of(logits[i], i, peak, log_sum);
    spread = sum_across_lanes<kLanes>(spread);
  }
  if (lane != 0 || row != own_row) return;
  if (loss.targets[row] == loss.ignore_index) return loss.store(row, 0, 0, 0, 0);
  loss.finish(row, logits, peak, log_sum, spread);
}

template <class Logit, class T>
__global__ void cross_entropy(const __grid_constant__ CrossEntropyArguments<Logit, T> arguments) {
  wait_for_earlier_kernels();
  if (!skips_row(arguments))
    find_loss(arguments, arguments.logits + blockIdx.x * arguments.row_stride);
}

template <class Logit, class T, class Formula>
struct CrossEntropyAndMapArguments {
  CrossEntropyArguments<Logit, T> loss;
  /// Optional. Later rows are left alone.
  const int64* rows_in_use;
  /// Over [rows, classes].
  LoopArguments<2, Formula::kSlots> loop;
};

/// Copies an aligned row to dynamic shared memory, with all of it in flight at once.
template <class Logit>
__device__ const Logit* hold_row(const Logit* logits, int classes) {
  constexpr int kLanes = 16 / sizeof(Logit);
  extern __shared__ uint4 held_row[];
  Logit* const held = reinterpret_cast<Logit*>(held_row);
  for (int pack = threadIdx.x; pack < classes / kLanes; pack += blockDim.x)
    copy_async(shared_address(held_row + pack), logits + pack * kLanes);
  if (const int tail = classes / kLanes * kLanes + threadIdx.x; tail < classes)
    held[tail] = logits[tail];
  wait_for_copies();
  __syncthreads();
  return held;
}

/// kOfRow has a bit for each operand that is the same along a row.
template <class Logit, class T, class Formula, uint64 kOfRow, bool kIsZeroIfIgnored, bool kHoldsRow>
__global__ void __launch_bounds__(512) cross_entropy_and_map(
    const __grid_constant__ CrossEntropyAndMapArguments<Logit, T, Formula> arguments) {
  wait_for_earlier_kernels();
  if (arguments.rows_in_use != nullptr && blockIdx.x >= *arguments.rows_in_use) return;
  const bool counts = !skips_row(arguments.loss);
  const Logit* logits = arguments.loss.logits + blockIdx.x * arguments.loss.row_stride;
  if constexpr (kHoldsRow) {
    if (counts || !kIsZeroIfIgnored) logits = hold_row(logits, arguments.loss.classes);
  }
  if (counts) find_loss(arguments.loss, logits);
  __syncthreads();  // The map reads what one thread has just stored.

  const auto& loop = arguments.loop;
  using Place = typename Formula::Place;
  using Index = typename Place::Index;
  const Index row = blockIdx.x, length = loop.length, stride = blockDim.x * Formula::kLanes;
  const auto along_row = [&](const auto& visit) {
    Index column = threadIdx.x * Formula::kLanes;
    for (; column + Formula::kLanes <= length; column += stride)
      visit(Place{{row, column}, Formula::kLanes});
    if (column < length) visit(Place{{row, column}, static_cast<int>(length - column)});
  };
  if (kIsZeroIfIgnored && !counts) {
    const typename Formula::Results zeros = {};
    return along_row([&](const Place& place) { Formula::store(zeros, loop.slots, place); });
  }
  // A row's own numbers are loaded once, and what follows from them alone is worked out once.
  typename Formula::Inputs inputs;
  Formula::template load<kOfRow>(inputs, loop.slots, Place{{row, 0}, 1});
  along_row([&](const Place& place) {
    typename Formula::Results results;
    Formula::template load<~kOfRow & ~uint64{kHoldsRow}>(inputs, loop.slots, place);
    if constexpr (kHoldsRow)
      inputs.in0 = *reinterpret_cast<const Pack<Logit, Formula::kLanes>*>(logits + place.at[1]);
    Formula::compute(results, inputs);
    Formula::store(results, loop.slots, place);
  });
}

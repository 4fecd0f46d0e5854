#pragma once

#include "fault.h"
#include "loop.cuh"
#include "math.cuh"

using mezzo::cuda::Fault;
using mezzo::cuda::FaultLog;

template <class Logit, class T>
struct CrossEntropyArguments {
  const Logit* logits;
  int64 classes, row_stride;
  const int64* targets;
  int64 ignore_index;
  T *losses, *peaks, *log_sums;
  const char* op;
  FaultLog log;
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
        sum += __expf(shifted);
      } else {
        sum += exp(shifted);
      }
    }
  }
};

/// One block reads one row, once. Returns false if it is ignored.
template <class Logit, class T>
__device__ bool find_loss(const CrossEntropyArguments<Logit, T>& arguments) {
  constexpr int kLanes = 16 / sizeof(Logit);
  const int64 row = blockIdx.x, classes = arguments.classes, target = arguments.targets[row];
  if (target == arguments.ignore_index) {
    if (threadIdx.x == 0)
      arguments.losses[row] = arguments.peaks[row] = arguments.log_sums[row] = 0;
    return false;
  }
  const Logit* logits = arguments.logits + row * arguments.row_stride;

  // Rows of any length are read 16 bytes at a time, between a short head and a short tail.
  const int64 head =
      min(classes, static_cast<int64>(-reinterpret_cast<uint64>(logits) % 16 / sizeof(Logit)));
  const int64 packs = (classes - head) / kLanes, tail = head + packs * kLanes;
  RunningSoftmax<T> softmax;
  if (threadIdx.x < head) softmax.add(Pack<Logit, 1>{logits[threadIdx.x]});
  constexpr int kInFlight = 3;
  for (int64 first = threadIdx.x; first < packs; first += kInFlight * blockDim.x) {
    Pack<Logit, kLanes> loaded[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i)
      loaded[i] = reinterpret_cast<const Pack<Logit, kLanes>*>(
          logits + head)[min(first + i * blockDim.x, packs - 1)];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * blockDim.x < packs) softmax.add(loaded[i]);
    }
  }
  if (tail + threadIdx.x < classes) softmax.add(Pack<Logit, 1>{logits[tail + threadIdx.x]});

  softmax.raise_to(across_block(softmax.peak, [](T a, T b) { return fmax(a, b); }));
  const T log_sum = log(across_block(softmax.sum, [](T a, T b) { return a + b; }));
  if (threadIdx.x != 0) return true;

  T loss = 0;
  if (target >= 0 && target < classes) {
    loss = log_sum - (convert<T>(logits[target]) - softmax.peak);
  } else {
    arguments.log.report({Fault::kBadIndex, arguments.op, target, classes});
  }
  arguments.losses[row] = loss;
  arguments.peaks[row] = softmax.peak;
  arguments.log_sums[row] = log_sum;
  return true;
}

template <class Logit, class T>
__global__ void cross_entropy(const __grid_constant__ CrossEntropyArguments<Logit, T> arguments) {
  find_loss(arguments);
}

template <class Logit, class T, class Formula>
struct CrossEntropyAndMapArguments {
  CrossEntropyArguments<Logit, T> loss;
  /// Over [rows, classes].
  LoopArguments<2, Formula::kSlots> loop;
};

/// kOfRow has a bit for each operand that is the same along a row.
template <class Logit, class T, class Formula, uint64 kOfRow, bool kIsZeroIfIgnored>
__global__ void __launch_bounds__(512) cross_entropy_and_map(
    const __grid_constant__ CrossEntropyAndMapArguments<Logit, T, Formula> arguments) {
  const bool counts = find_loss(arguments.loss);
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
    Formula::template load<~kOfRow>(inputs, loop.slots, place);
    Formula::compute(results, inputs);
    Formula::store(results, loop.slots, place);
  });
}

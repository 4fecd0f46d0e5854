#pragma once

#include "common.cuh"
#include "fault.h"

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
    for (const Logit& logit : pack.values) sum += exp(convert<T>(logit) - shift);
  }
};

/// One block reads one row, once.
template <class Logit, class T>
__global__ void cross_entropy(const __grid_constant__ CrossEntropyArguments<Logit, T> arguments) {
  constexpr int kLanes = 16 / sizeof(Logit);
  const int64 row = blockIdx.x, classes = arguments.classes;
  const Logit* logits = arguments.logits + row * arguments.row_stride;

  // Rows of any length are read 16 bytes at a time, between a short head and a short tail.
  const int64 head =
      min(classes, static_cast<int64>(-reinterpret_cast<uint64>(logits) % 16 / sizeof(Logit)));
  const int64 packs = (classes - head) / kLanes, tail = head + packs * kLanes;
  RunningSoftmax<T> softmax;
  if (threadIdx.x < head) softmax.add(Pack<Logit, 1>{logits[threadIdx.x]});
  for (int64 i = threadIdx.x; i < packs; i += blockDim.x) {
    const auto pack = reinterpret_cast<const Pack<Logit, kLanes>*>(logits + head)[i];
    softmax.add(pack);
  }
  if (tail + threadIdx.x < classes) softmax.add(Pack<Logit, 1>{logits[tail + threadIdx.x]});

  softmax.raise_to(across_block(softmax.peak, [](T a, T b) { return fmax(a, b); }));
  const T log_sum = log(across_block(softmax.sum, [](T a, T b) { return a + b; }));
  if (threadIdx.x != 0) return;

  const int64 target = arguments.targets[row];
  T loss = 0;
  if (target != arguments.ignore_index) {
    if (target >= 0 && target < classes) {
      loss = log_sum - (convert<T>(logits[target]) - softmax.peak);
    } else {
      arguments.log.report({Fault::kBadIndex, arguments.op, target, classes});
    }
  }
  arguments.losses[row] = loss;
  arguments.peaks[row] = softmax.peak;
  arguments.log_sums[row] = log_sum;
}

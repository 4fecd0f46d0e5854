#pragma once

#include "common.cuh"

template <class T>
struct CtcArguments {
  const T* emissions;
  const bool* skips;
  const int64 *lengths, *last_states;
  T* table;
  int64 times, states, forwards;
};

/// A block takes one input through all times. With kShared, the two rows in use are also kept in
/// shared memory, which shortens the wait from one time to the next.
template <class T, bool kShared>
__global__ void __launch_bounds__(1024)
    ctc_paths(const __grid_constant__ CtcArguments<T> arguments) {
  wait_for_earlier_kernels();
  extern __shared__ __align__(8) unsigned char shared_rows[];
  const bool forwards = arguments.forwards != 0;
  const int times = arguments.times, states = arguments.states, side = forwards ? -1 : 1;
  const int64 item = blockIdx.x, pitch = (forwards ? 1 : -1) * arguments.states * gridDim.x;
  const int64 length = arguments.lengths[item], first = forwards ? 0 : arguments.last_states[item];
  const bool* skips = arguments.skips + item * (states + 2) + (forwards ? 0 : 2);
  const T* emitted = arguments.emissions + item * states - (forwards ? 0 : (times - 1) * pitch);
  T* row = arguments.table + item * states - (forwards ? 0 : times * pitch);
  const auto kept = [&](int step, T* stored) {
    return kShared ? reinterpret_cast<T*>(shared_rows) + step % 2 * states : stored;
  };

  for (int s = threadIdx.x; s < states; s += blockDim.x)
    kept(0, row)[s] = row[s] = s == first ? 0 : lowest<T>();
  // A thread's first emission is loaded one time ahead.
  const int own = min(static_cast<int>(threadIdx.x), states - 1);
  T coming = emitted[own];
  for (int step = 0; step < times; ++step, row += pitch, emitted += pitch) {
    const T current = coming;
    if (step + 1 < times) coming = emitted[pitch + own];
    const bool moves = (forwards ? step : times - 1 - step) < length;
    const T* from = kept(step, row);
    const auto at = [&](int s) { return s >= 0 && s < states ? from[s] : lowest<T>(); };
    __syncthreads();
    for (int s = threadIdx.x; s < states; s += blockDim.x) {
      T value = from[s];
      if (moves) {
        const T b = at(s + side), c = skips[s] ? at(s + 2 * side) : lowest<T>();
        const T most = max(value, max(b, c)), peak = most == lowest<T>() ? 0 : most;
        value = peak + log(exp(value - peak) + exp(b - peak) + exp(c - peak)) +
                (s == own ? current : emitted[s]);
      }
      kept(step + 1, row + pitch)[s] = row[pitch + s] = value;
    }
  }
}

#include <cmath>
#include <limits>

#include "mezzo/cpu/primitives.h"
#include "mezzo/cpu/threads.h"

namespace mezzo::cpu {
namespace {

template <class T>
void follow_paths(const prim::CtcPaths& paths, int64_t item) {
  constexpr T kNoPath = -std::numeric_limits<T>::infinity();
  const int64_t times = paths.emissions.size(0), batch = paths.emissions.size(1),
                states = paths.emissions.size(2), side = paths.forwards ? -1 : 1;
  const auto row = [&](const Tensor& x, int64_t time) {
    return x.data<T>() + (time * batch + item) * states;
  };
  const bool* skips = paths.skips.data<bool>() + item * (states + 2) + (paths.forwards ? 0 : 2);
  const int64_t length = paths.lengths.data<int64_t>()[item],
                first = paths.forwards ? 0 : paths.last_states.data<int64_t>()[item];

  T* from = row(paths.table, paths.forwards ? 0 : times);
  for (int64_t s = 0; s < states; ++s) from[s] = s == first ? 0 : kNoPath;
  const auto at = [&](int64_t s) { return s >= 0 && s < states ? from[s] : kNoPath; };
  for (int64_t step = 0; step < times; ++step) {
    const int64_t time = paths.forwards ? step : times - 1 - step;
    const T* emitted = row(paths.emissions, time);
    T* to = row(paths.table, paths.forwards ? time + 1 : time);
    if (time >= length) std::copy_n(from, states, to);
    for (int64_t s = 0; s < states && time < length; ++s) {
      const T a = from[s], b = at(s + side), c = skips[s] ? at(s + 2 * side) : kNoPath;
      const T peak = std::max({a, b, c, std::numeric_limits<T>::lowest()});
      to[s] = peak + std::log(std::exp(a - peak) + std::exp(b - peak) + std::exp(c - peak)) +
              emitted[s];
    }
    from = to;
  }
}

}  // namespace

void run(const prim::CtcPaths& paths) {
  const auto follow = paths.table.dtype() == kFloat64 ? follow_paths<double> : follow_paths<float>;
  parallel_for(paths.table.size(1), 1, [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) follow(paths, item);
  });
}

}  // namespace mezzo::cpu

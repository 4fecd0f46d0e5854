#include <cmath>
#include <limits>

#include "mezzo/core/channels_last.h"
#include "mezzo/core/copy.h"
#include "mezzo/cpu/primitives.h"
#include "mezzo/cpu/threads.h"

namespace mezzo::cpu {
namespace {

using prim::Window;
using Kind = Window::Kind;

struct Tap {
  int64_t position;
  double weight;
  /// Its place in a pool's window.
  int64_t place = 0;
};
using Taps = std::vector<Tap>;

/// The cubic convolution kernel of Keys, with a = -0.75.
double cubic_weight(double distance) {
  constexpr double kA = -0.75;
  const double x = std::abs(distance);
  return x <= 1 ? ((kA + 2) * x - (kA + 3)) * x * x + 1 : kA * (((x - 5) * x + 8) * x - 4);
}

/// Coordinates are rounded as PyTorch rounds them, which decides between two nearest positions.
template <class T>
Taps interpolation_taps(const Window& window, int64_t o, int64_t size) {
  const T half = window.centred ? 0.5 : 0;
  if (window.kind == Kind::kNearest) {
    const float at = static_cast<float>(o + half) * static_cast<float>(window.scale);
    return {{std::min(static_cast<int64_t>(at), size - 1), 1}};
  }
  const bool cubic = window.kind == Kind::kCubic;
  T at = (static_cast<T>(o) + half) * static_cast<T>(window.scale) - half;
  if (!cubic) at = std::max<T>(at, 0);
  Taps taps;
  const int64_t reach = cubic ? 2 : 1, below = std::floor(at);
  for (int64_t i = below + 1 - reach; i <= below + reach; ++i) {
    const double distance = static_cast<double>(i) - at;
    taps.push_back({std::clamp<int64_t>(i, 0, size - 1),
                    cubic ? cubic_weight(distance) : 1 - std::abs(distance)});
  }
  return taps;
}

Taps pooling_taps(const Window& window, int64_t o, int64_t size, int64_t outputs, bool averages) {
  const bool slides = window.kind == Kind::kSliding;
  const int64_t start = slides ? o * window.stride - window.padding : o * size / outputs;
  const int64_t end =
      slides ? start + window.size * window.dilation : ceil_div((o + 1) * size, outputs);
  Taps taps;
  for (int64_t i = start; i < std::min(end, size); i += window.dilation) {
    if (i >= 0) taps.push_back({i, 1, (i - start) / window.dilation});
  }
  const int64_t count =
      window.counts_padding ? std::min(end, size + window.padding) - start : std::ssize(taps);
  for (Tap& tap : taps) tap.weight = averages ? 1 / static_cast<double>(count) : 1;
  return taps;
}

/// For each row of a channels-last target, the rows of the source that it depends on.
class Neighbours {
 public:
  template <class Primitive>
  Neighbours(const Primitive& work, bool averages)
      : source_(work.source.shape()), windows_(work.windows) {
    const Shape& input = (work.backward ? work.target : work.source).shape();
    const Shape& output = (work.backward ? work.source : work.target).shape();
    const auto interpolated =
        work.source.dtype() == kFloat64 ? interpolation_taps<double> : interpolation_taps<float>;
    for (int a = 0; a < prim::kVolumeAxes; ++a) {
      const Window& window = work.windows[a];
      const int64_t size = input[a + 2], outputs = output[a + 2];
      axes_[a].resize(work.backward ? size : outputs);
      for (int64_t o = 0; o < outputs; ++o) {
        Taps taps = window.interpolates() ? interpolated(window, o, size)
                                          : pooling_taps(window, o, size, outputs, averages);
        if (!work.backward) {
          axes_[a][o] = std::move(taps);
          continue;
        }
        for (const Tap& tap : taps) axes_[a][tap.position].push_back({o, tap.weight, tap.place});
      }
    }
  }

  /// Calls `visit(source row, weight, row-major place in the window)`.
  template <class Visit>
  void each(int64_t row, const Visit& visit) const {
    std::array<const Taps*, prim::kVolumeAxes> taps{};
    for (int a = prim::kVolumeAxes - 1; a >= 0; --a) {
      taps[a] = &axes_[a][row % std::ssize(axes_[a])];
      row /= std::ssize(axes_[a]);
    }
    for (const Tap& d : *taps[0]) {
      for (const Tap& h : *taps[1]) {
        const int64_t line = (row * source_[2] + d.position) * source_[3] + h.position;
        const int64_t place = (d.place * windows_[1].size + h.place) * windows_[2].size;
        for (const Tap& w : *taps[2])
          visit(line * source_[4] + w.position, d.weight * h.weight * w.weight, place + w.place);
      }
    }
  }

 private:
  Shape source_;
  prim::Windows windows_;
  std::array<std::vector<Taps>, prim::kVolumeAxes> axes_;
};

bool notes_places(const prim::MaxPool& pool) {
  return pool.positions.defined() && pool.positions.dtype() == kUInt8;
}

int64_t positions_in(const Tensor& volume) {
  return volume.size(2) * volume.size(3) * volume.size(4);
}

/// Calls `body(begin, end, rows)` on several threads, to fill `target` as channels-last rows of T.
template <class T, class Body>
void fill_rows(const Tensor& target, const Body& body) {
  const bool direct =
      target.dtype() == dtype_of<T>() && target.strides() == channels_last::strides(target.shape());
  const Tensor rows = direct ? target : channels_last::empty(target.shape(), dtype_of<T>(), kCPU);
  constexpr int64_t kUsualTaps = 8;
  parallel_for(target.numel() / target.size(1), kElementGrain / kUsualTaps / target.size(1),
               [&](int64_t begin, int64_t end) { body(begin, end, rows.data<T>()); });
  if (!direct) copy(target, rows);
}

template <class T>
void resample_in(const prim::Resample& resample) {
  const Neighbours neighbours(resample, resample.divisor == 0);
  const Tensor source = channels_last::packed(resample.source, dtype_of<T>());
  const T* const values = source.data<T>();
  const int64_t channels = source.size(1);
  const double scale = resample.divisor == 0 ? 1 : 1 / static_cast<double>(resample.divisor);
  fill_rows<T>(resample.target, [&](int64_t begin, int64_t end, T* target) {
    std::vector<double> sums(channels);
    for (int64_t row = begin; row < end; ++row) {
      neighbours.each(row, [&](int64_t from, double weight, int64_t /*place*/) {
        for (int64_t c = 0; c < channels; ++c) sums[c] += weight * values[from * channels + c];
      });
      for (int64_t c = 0; c < channels; ++c)
        target[row * channels + c] = static_cast<T>(std::exchange(sums[c], 0) * scale);
    }
  });
}

template <class T>
void find_maxima(const prim::MaxPool& pool) {
  const Neighbours neighbours(pool, false);
  const Tensor source = channels_last::packed(pool.source, dtype_of<T>());
  const Tensor positions = channels_last::empty(pool.target.shape(), kInt64, kCPU);
  const int64_t channels = source.size(1), volume = positions_in(source);
  const T* const values = source.data<T>();
  fill_rows<T>(pool.target, [&](int64_t begin, int64_t end, T* target) {
    for (int64_t row = begin; row < end; ++row) {
      T* const best = target + row * channels;
      int64_t* const where = positions.data<int64_t>() + row * channels;
      std::fill_n(best, channels, -std::numeric_limits<T>::infinity());
      std::fill_n(where, channels, -1);
      neighbours.each(row, [&](int64_t from, double /*weight*/, int64_t place) {
        const int64_t position = notes_places(pool) ? place : from % volume, count = channels;
        for (int64_t c = 0; c < count; ++c) {
          const T value = values[from * count + c];
          const bool wins = (value > best[c]) | std::isnan(value) | (where[c] < 0);
          best[c] = wins ? value : best[c];
          where[c] = wins ? position : where[c];
        }
      });
    }
  });
  if (pool.positions.defined()) copy(pool.positions, positions);
}

template <class T>
void route_gradient(const prim::MaxPool& pool) {
  const Neighbours neighbours(pool, false);
  const Tensor source = channels_last::packed(pool.source, dtype_of<T>());
  const Tensor positions = channels_last::packed(pool.positions, kInt64);
  const int64_t channels = source.size(1), volume = positions_in(pool.target);
  const T* const values = source.data<T>();
  const int64_t* const where = positions.data<int64_t>();
  fill_rows<T>(pool.target, [&](int64_t begin, int64_t end, T* target) {
    for (int64_t row = begin; row < end; ++row) {
      T* const sums = target + row * channels;

      std::fill_n(sums, channels, T{0});
      neighbours.each(row, [&](int64_t from, double /*weight*/, int64_t place) {
        const int64_t position = notes_places(pool) ? place : row % volume;
        for (int64_t c = 0; c < channels; ++c) {
          const T value = values[from * channels + c];
          sums[c] += where[from * channels + c] == position ? value : 0;
        }
      });
    }
  });
}

}  // namespace

void run(const prim::Resample& resample) {
  (resample.source.dtype() == kFloat64 ? resample_in<double> : resample_in<float>)(resample);
}

void run(const prim::MaxPool& pool) {
  const bool is_double = pool.source.dtype() == kFloat64;
  if (pool.backward) return (is_double ? route_gradient<double> : route_gradient<float>)(pool);
  (is_double ? find_maxima<double> : find_maxima<float>)(pool);
}

}  // namespace mezzo::cpu

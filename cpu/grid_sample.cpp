#include "mezzo/core/copy.h"
#include "mezzo/core/views.h"
#include "mezzo/cpu/primitives.h"
#include "mezzo/cpu/threads.h"

namespace mezzo::cpu {
namespace {

/// The taps of all points, in tables of [axes, batch, taps, points].
template <class T>
class PointTaps {
 public:
  /// A pixel of a contiguous channel, its weight, and the weight's slope by each axis.
  struct Pixel {
    int64_t offset = 0;
    T weight = 1;
    std::array<T, 3> slopes{1, 1, 1};
  };

  explicit PointTaps(const prim::SampledPoints& points)
      : axes_(points.axes()),
        batch_(points.grid.size(0)),
        taps_(points.taps),
        count_(points.grid.size(1)),
        input_shape_(points.input.shape()),
        tables_(empty({3, axes_, batch_, taps_, count_}, dtype_of<T>())),
        data_(tables_.data<T>()) {
    for (int a = 0; a < axes_; ++a) {
      const Tensor along = views::unsqueeze(views::select(points.grid, 2, axes_ - 1 - a), 1);
      const Tensor own = views::select(tables_, 1, a);
      run(prim::Map{
          {points.tap, dtype_of<T>(), {along, Operand::coordinate(1), input_shape_[a + 2], 1}},
          {views::select(own, 0, 0), views::select(own, 0, 1), views::select(own, 0, 2)}});
    }
  }

  /// Sets `pixels` to those that a point reads.
  void find(int64_t item, int64_t point, std::vector<Pixel>& pixels) const {
    const int64_t table = axes_ * batch_ * taps_ * count_;
    pixels.assign(1, {});
    for (int a = 0; a < axes_; ++a) {
      const int64_t so_far = std::ssize(pixels);
      for (int64_t tap = 0; tap < taps_; ++tap) {
        const T* entry = data_ + ((a * batch_ + item) * taps_ + tap) * count_ + point;
        for (int64_t i = 0; i < so_far && entry[0] >= 0; ++i) {
          Pixel pixel = pixels[i];
          pixel.offset = pixel.offset * input_shape_[a + 2] + static_cast<int64_t>(entry[0]);
          pixel.weight *= entry[table];
          for (int by = 0; by < axes_; ++by) pixel.slopes[by] *= entry[by == a ? 2 * table : table];
          pixels.push_back(pixel);
        }
      }
      pixels.erase(pixels.begin(), pixels.begin() + so_far);
    }
  }

 private:
  int axes_;
  int64_t batch_, taps_, count_;
  Shape input_shape_;
  Tensor tables_;
  const T* data_;
};

template <class T>
void sample_points(const prim::GridSample& sample) {
  const PointTaps<T> taps(sample.points);
  const Tensor input = packed(sample.points.input, dtype_of<T>()),
               out = empty(sample.out.shape(), dtype_of<T>());
  const int64_t channels = out.size(1), count = out.size(2),
                area = input.numel() / (out.size(0) * channels);
  const T* values = input.data<T>();
  T* results = out.data<T>();
  parallel_for(out.size(0) * count, kElementGrain / channels, [&](int64_t begin, int64_t end) {
    std::vector<typename PointTaps<T>::Pixel> pixels;
    for (int64_t i = begin; i < end; ++i) {
      const int64_t item = i / count, point = i % count;
      taps.find(item, point, pixels);
      for (int64_t plane = item * channels; plane < (item + 1) * channels; ++plane) {
        T sum = 0;
        for (const auto& pixel : pixels) sum += pixel.weight * values[plane * area + pixel.offset];
        results[plane * count + point] = sum;
      }
    }
  });
  run(prim::Map{value_of(out), {sample.out}});
}

// A thread has whole items of the batch, so every sum has a fixed order.
template <class T>
void spread_points(const prim::GridSampleBackward& backward) {
  const PointTaps<T> taps(backward.points);
  const Tensor input = packed(backward.points.input, dtype_of<T>()),
               grad = packed(backward.grad, dtype_of<T>()),
               slopes = filled(backward.points.grid.shape(), 0, dtype_of<T>(), kCPU),
               sums =
                   backward.input_gradient.defined() ? packed(backward.input_gradient) : Tensor();
  const int64_t channels = grad.size(1), count = grad.size(2), axes = backward.points.axes(),
                area = input.numel() / (grad.size(0) * channels);
  const T *values = input.data<T>(), *seeds = grad.data<T>();
  T *by_grid = slopes.data<T>(), *by_input = sums.defined() ? sums.data<T>() : nullptr;
  parallel_for(grad.size(0), 1, [&](int64_t begin, int64_t end) {
    std::vector<typename PointTaps<T>::Pixel> pixels;
    for (int64_t i = begin * count; i < end * count; ++i) {
      const int64_t item = i / count, point = i % count;
      taps.find(item, point, pixels);
      for (const auto& pixel : pixels) {
        T product = 0;
        for (int64_t plane = item * channels; plane < (item + 1) * channels; ++plane) {
          const T seed = seeds[plane * count + point];
          product += seed * values[plane * area + pixel.offset];
          if (by_input != nullptr) by_input[plane * area + pixel.offset] += seed * pixel.weight;
        }
        for (int a = 0; a < axes; ++a) by_grid[(i + 1) * axes - 1 - a] += product * pixel.slopes[a];
      }
    }
  });
  if (sums.defined() && !sums.is(backward.input_gradient))
    run(prim::Map{value_of(sums), {backward.input_gradient}});
  if (backward.grid_gradient.defined()) run(prim::Map{value_of(slopes), {backward.grid_gradient}});
}

}  // namespace

void run(const prim::GridSample& sample) {
  (sample.points.compute() == kFloat64 ? sample_points<double> : sample_points<float>)(sample);
}

void run(const prim::GridSampleBackward& backward) {
  (backward.points.compute() == kFloat64 ? spread_points<double> : spread_points<float>)(backward);
}

}  // namespace mezzo::cpu

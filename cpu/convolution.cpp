#include "mezzo/core/backend.h"
#include "mezzo/core/channels_last.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/views.h"
#include "mezzo/cpu/primitives.h"
#include "mezzo/cpu/threads.h"

namespace mezzo::cpu {
namespace {

using prim::Convolution;
using Pass = prim::ConvolutionPass;

/// Finds what each row of the output reads. A row is a position of the whole batch, and a tap a
/// position of the kernel, both counted in row-major order.
class Taps {
 public:
  /// Neighbouring taps that read neighbouring rows, all in one `line` along the input's last axis.
  struct Run {
    int64_t tap, line, row, length;
  };

  explicit Taps(const Convolution& c) {
    for (int a = 0; a < prim::kVolumeAxes; ++a) {
      Axis& axis = axes_[a];
      axis = {c.input.size(a + 2), c.weight.size(a + 2), c.geometry.dilation[a]};
      for (int64_t o = 0; o < c.output.size(a + 2); ++o) {
        const int64_t start = o * c.geometry.stride[a] - c.geometry.padding[a];
        const auto taps_before = [&](int64_t position) {
          return std::clamp<int64_t>(ceil_div(position - start, axis.dilation), 0, axis.kernel);
        };
        axis.reaches.push_back({start, taps_before(0), taps_before(axis.size)});
      }
    }
  }

  int64_t count() const { return axes_[0].kernel * axes_[1].kernel * axes_[2].kernel; }

  /// Calls `visit(run)` for the taps of an output row that are not in the padding.
  template <class Visit>
  void each_run(int64_t row, const Visit& visit) const {
    const auto& [depth, height, width] = axes_;
    const Reach w = width.take(row), h = height.take(row), d = depth.take(row);
    const int64_t length = width.dilation == 1 ? w.end - w.begin : 1;
    for (int64_t i = d.begin; i < d.end; ++i) {
      const int64_t plane = row * depth.size + d.start + i * depth.dilation;
      for (int64_t j = h.begin; j < h.end; ++j) {
        const int64_t line = plane * height.size + h.start + j * height.dilation;
        for (int64_t k = w.begin; k < w.end; k += length) {
          visit(Run{(i * height.kernel + j) * width.kernel + k, line,
                    line * width.size + w.start + k * width.dilation, length});
        }
      }
    }
  }

 private:
  /// Tap 0 lies at `start`, and taps [begin, end) lie inside the input.
  struct Reach {
    int64_t start, begin, end;
  };
  struct Axis {
    int64_t size, kernel, dilation;
    std::vector<Reach> reaches;

    /// Divides this axis out of a row's number.
    Reach take(int64_t& row) const {
      const int64_t at = row % std::ssize(reaches);
      row /= std::ssize(reaches);
      return reaches[at];
    }
  };

  std::array<Axis, prim::kVolumeAxes> axes_;
};

/// A tile of the unfolded input: for each of some output rows, [groups, taps, channels of a group].
template <class T>
class Columns {
 public:
  Columns(const Convolution& c, const Taps& taps, T* values)
      : taps_(taps),
        input_(c.input.data<T>()),
        values_(values),
        channels_(c.input.size(1)),
        group_channels_(c.weight.size(1)),
        width_(channels_ * taps.count()) {}

  void unfold(int64_t first, int64_t rows) const {
    parallel_for(rows, kElementGrain / width_, [&](int64_t begin, int64_t end) {
      for (int64_t r = begin; r < end; ++r) {
        std::fill_n(values_ + r * width_, width_, T{0});
        taps_.each_run(first + r, [&](const Taps::Run& run) {
          pair_up(r, run, [](T& column, const T& input) { column = input; });
        });
      }
    });
  }

  /// Each thread owns some lines of the input, so that every sum has a fixed order.
  void add_to_input(int64_t first, int64_t rows) const {
    const auto owners = std::bit_floor<uint64_t>(
        std::clamp<int64_t>(rows * width_ / kElementGrain, 1, get_num_threads()));
    parallel_for(static_cast<int64_t>(owners), 1, [&](uint64_t begin, uint64_t end) {
      for (int64_t r = 0; r < rows; ++r) {
        taps_.each_run(first + r, [&](const Taps::Run& run) {
          const uint64_t owner = static_cast<uint64_t>(run.line) & (owners - 1);
          if (owner < begin || owner >= end) return;
          pair_up(r, run, [](const T& column, T& input) { input += column; });
        });
      }
    });
  }

 private:
  template <class Move>
  void pair_up(int64_t r, const Taps::Run& run, const Move& move) const {
    const auto move_all = [&](T* __restrict column, T* __restrict input, int64_t count) {
      for (int64_t i = 0; i < count; ++i) move(column[i], input[i]);
    };
    T* const column = values_ + r * width_ + run.tap * group_channels_;
    T* const input = input_ + run.row * channels_;
    if (group_channels_ == channels_) return move_all(column, input, run.length * channels_);
    const int64_t taps = taps_.count();
    for (int64_t channel = 0; channel < channels_; channel += group_channels_) {
      for (int64_t k = 0; k < run.length; ++k) {
        move_all(column + channel * taps + k * group_channels_, input + k * channels_ + channel,
                 group_channels_);
      }
    }
  }

  const Taps& taps_;
  T *input_, *values_;
  int64_t channels_, group_channels_, width_;
};

/// [rows, groups * n] as a batch of [rows, n] matrices.
Tensor by_group(const Tensor& matrix, int64_t groups) {
  const Shape split{matrix.size(0), groups, matrix.size(1) / groups};
  return views::transpose(views::reshape(matrix, split), 0, 1);
}

template <class T>
void convolve_by_gemms(Pass pass, const Convolution& c) {
  // A tile stays in the cache, unless it needs more rows to pay for packing the weight.
  constexpr int64_t kTileElements = 1 << 19, kLeastRows = 256;
  const Taps taps(c);
  const bool unfolds = !c.is_pointwise();
  const Tensor outputs = channels_last::rows(c.output);
  const int64_t groups = c.geometry.groups, rows = outputs.size(0),
                width = c.input.size(1) * taps.count();
  const int64_t tile = unfolds ? std::min(rows, std::max(kLeastRows, kTileElements / width)) : rows;
  const Tensor unfolded =
      unfolds ? empty({tile, width}, c.input.dtype()) : channels_last::rows(c.input);
  const Columns<T> columns(c, taps, unfolded.data<T>());
  const Tensor weight = views::reshape(channels_last::rows(c.weight),
                                       {groups, c.weight.size(0) / groups, width / groups});

  if (unfolds && pass == Pass::kInputGradient) fill(c.input, 0);
  for (int64_t first = 0; first < rows; first += tile) {
    const int64_t count = std::min(tile, rows - first);
    const Tensor input = by_group(views::slice(unfolded, 0, 0, count), groups),
                 output = by_group(views::slice(outputs, 0, first, count), groups);
    if (pass == Pass::kInputGradient) {
      run(prim::Matmul{output, weight, input});
      if (unfolds) columns.add_to_input(first, count);
      continue;
    }
    if (unfolds) columns.unfold(first, count);
    run(pass == Pass::kOutput
            ? prim::Matmul{input, views::transposed(weight), output}
            : prim::Matmul{views::transposed(output), input, weight, {}, first > 0});
  }
}

template <class T>
void add_products(T* __restrict sums, const T* a, const T* b, int64_t count) {
  for (int64_t i = 0; i < count; ++i) sums[i] += a[i] * b[i];
}

/// One channel in and out of each group, where GEMMs would have a single column.
template <class T>
void convolve_depthwise(Pass pass, const Convolution& c) {
  const Taps taps(c);
  const int64_t channels = c.input.size(1), rows = c.output.numel() / channels;
  const Tensor by_tap = views::transposed(views::reshape(c.weight, {channels, taps.count()}));
  const Tensor weight = empty(by_tap.shape(), by_tap.dtype());
  if (pass != Pass::kWeightGradient) copy(weight, by_tap);
  fill(pass == Pass::kWeightGradient ? weight : c.result(pass), 0);

  T *const inputs = c.input.data<T>(), *const weights = weight.data<T>(),
           *const outputs = c.output.data<T>();
  const auto run_part = [&](int64_t begin, int64_t end, int64_t channel, int64_t count) {
    for (int64_t row = begin; row < end; ++row) {
      T* const y = outputs + row * channels + channel;
      taps.each_run(row, [&](const Taps::Run& run) {
        for (int64_t k = 0; k < run.length; ++k) {
          T* const x = inputs + (run.row + k) * channels + channel;
          T* const w = weights + (run.tap + k) * channels + channel;
          if (pass == Pass::kOutput) add_products(y, x, w, count);
          if (pass == Pass::kInputGradient) add_products(x, y, w, count);
          if (pass == Pass::kWeightGradient) add_products(w, x, y, count);
        }
      });
    }
  };
  if (pass == Pass::kOutput) {
    parallel_for(rows, kElementGrain / c.weight.numel(),
                 [&](int64_t begin, int64_t end) { run_part(begin, end, 0, channels); });
    return;
  }
  // Rows share the elements of a gradient, so threads divide the channels, in whole cache lines.
  const int64_t share = round_up(ceil_div(channels, get_num_threads()), 16);
  parallel_for(ceil_div(channels, share), kElementGrain / (rows * taps.count() * share),
               [&](int64_t begin, int64_t end) {
                 run_part(0, rows, begin * share, std::min(end * share, channels) - begin * share);
               });
  if (pass == Pass::kWeightGradient) copy(by_tap, weight);
}

template <class T>
void convolve_in(Pass pass, const Convolution& c) {
  (c.is_depthwise() ? convolve_depthwise<T> : convolve_by_gemms<T>)(pass, c);
}

}  // namespace

void convolve(Pass pass, const Convolution& convolution) {
  const DType dtype = compute_type(convolution.input.dtype());
  Convolution wide = convolution;
  for (Tensor* x : {&wide.input, &wide.weight, &wide.output}) {
    if (x->dtype() == dtype) continue;
    *x = x == &wide.result(pass) ? empty_like(*x, dtype) : copy_of(*x, dtype);
  }
  (dtype == kFloat64 ? convolve_in<double> : convolve_in<float>)(pass, wide);
  if (!wide.result(pass).is(convolution.result(pass)))
    copy(convolution.result(pass), wide.result(pass));
}

}  // namespace mezzo::cpu

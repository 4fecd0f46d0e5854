#include "mezzo/ops/grid_sample.h"

#include <map>
#include <mutex>

#include "mezzo/autograd/higher_order.h"
#include "mezzo/core/channels_last.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/derivative.h"
#include "mezzo/core/determinism.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/map.h"
#include "mezzo/core/primitives/grid_sample.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/creation.h"
#include "mezzo/ops/join.h"
#include "mezzo/ops/memory_format.h"
#include "mezzo/ops/op.h"
#include "mezzo/ops/picking.h"
#include "mezzo/ops/view.h"

namespace mezzo {
namespace {

const Op kGridSample("grid_sample"), kAffineGrid("affine_grid");

/// In the order of `kPaddingModes`.
enum Outside : uint8_t { kZeros, kBorder, kReflection };
constexpr std::array<std::string_view, 3> kPaddingModes = {"zeros", "border", "reflection"};

/// How a coordinate of the grid becomes pixels of an axis.
struct Interpolation {
  int64_t taps;
  bool aligned;
  Outside outside;

  auto operator<=>(const Interpolation&) const = default;

  /// Brings a coordinate into [0, size - 1], unless what lies outside is zeros.
  Expr brought_inside(const Expr& c, const Expr& size) const {
    if (outside == kZeros) return c;
    const Expr low = aligned ? 0 : -0.5, span = aligned ? size - 1 : size, distance = abs(c - low);
    const Expr rest = fmod(distance, span), is_back = fmod(floor(distance / span), 2);
    const Expr free =
        outside == kBorder ? c : where(span == 0, 0, low + where(is_back, span - rest, rest));
    return where(free <= 0, 0, where(free >= size - 1, size - 1, free));
  }

  /// One of the pixels that a point reads, and its weight. Outside the input they are -1 and 0.
  std::array<Expr, 2> tap_at(const Expr& point, const Expr& tap, const Expr& size) const {
    const bool is_cubic = taps == 4;
    const Expr pixel = aligned ? (point + 1) * (size - 1) * 0.5 : ((point + 1) * size - 1) * 0.5;
    const Expr c = is_cubic ? pixel : brought_inside(pixel, size);
    const Expr raw = taps == 1 ? round(c) : floor(c) + (is_cubic ? tap - 1 : tap);
    const Expr position = is_cubic ? brought_inside(raw, size) : raw;
    // Not by `abs`, which has no slope at a whole coordinate.
    const Expr d = where(raw <= c, c - raw, raw - c);
    // The cubic convolution kernel of Keys.
    constexpr double kA = -0.75;
    const Expr cubic = where(tap == 1 || tap == 2, ((kA + 2) * d - (kA + 3)) * d * d + 1,
                             kA * (((d - 5) * d + 8) * d - 4));
    const Expr weight = is_cubic ? cubic : 1 - d, is_inside = position >= 0 && position < size;
    return {where(is_inside, position, -1), where(is_inside, taps == 1 ? 1 : weight, 0)};
  }
};

/// Each takes the operands of prim::SampledPoints::tap.
struct TapPrograms {
  const Program *position, *weight, *all;
};

const TapPrograms& programs_for(const Interpolation& how) {
  static std::mutex mutex;
  static std::map<Interpolation, TapPrograms> known;
  const std::scoped_lock lock(mutex);
  if (const auto found = known.find(how); found != known.end()) return found->second;
  const auto [position, weight] = how.tap_at(Expr::input(0), Expr::input(1), Expr::input(2));
  const Program& weighing = Program::compile({&weight, 1});
  const std::array all{position, weight, derivative_as_expr(weighing, 0, 3)};
  return known[how] = {&Program::compile(std::array{maximum(position, 0)}), &weighing,
                       &Program::compile(all)};
}

int64_t pixels_of(const Tensor& x) { return Shape(x.shape().begin() + 2, x.shape().end()).numel(); }

int64_t taps_of(const std::string& mode, int axes) {
  MEZZO_CHECK_AS(ValueError,
                 mode == "nearest" || mode == "bilinear" || (mode == "bicubic" && axes == 2),
                 "grid_sample: mode must be 'bilinear', 'nearest' or, for images, 'bicubic', but ",
                 "is '", mode, "'");
  if (mode == "nearest") return 1;
  return mode == "bilinear" ? 2 : 4;
}

/// The result as [batch, channels, points], made of ops that can be differentiated again. The work
/// has the shape [batch, channels, the taps of each axis..., points].
Tensor composite_samples(const Tensor& x, const Tensor& grid, const Interpolation& how,
                         DType dtype) {
  const int axes = x.dim() - 2;
  const int64_t batch = x.size(0), channels = x.size(1), points = grid.size(1);
  const Shape ones = Shape::filled(axes + 3, 1),
              each_point = ones.with(0, batch).with(axes + 2, points);
  const Tensors coordinates = unbind(grid, -1);
  const Tensor numbers = arange(0, how.taps, 1, kFloat32, x.device());
  Operands positions(3, 0), weights(3, 1), sizes(3, 1);
  for (int a = 0; a < axes; ++a) {
    Formula values{programs_for(how).position,
                   compute_type(dtype),
                   {reshape_for_reading(coordinates[axes - 1 - a], each_point),
                    views::reshape(numbers, ones.with(a + 2, how.taps)), x.size(a + 2)}};
    positions[a] = evaluate(values, kInt64);
    values.program = programs_for(how).weight;
    weights[a] = autograd::taped_sum(values.shape(), values);
    sizes[a] = x.size(a + 2);
  }
  const auto merged = [](Expr d, Expr h, Expr w, Expr rows, Expr columns) {
    return (d * rows + h) * columns + w;
  };
  const Tensor index = map(merged, positions[0], positions[1], positions[2], sizes[1], sizes[2]);
  const Shape work = index.shape().with(1, channels);
  const int64_t reads = Shape(work.begin() + 2, work.end()).numel();
  const Tensor values =
      pick(reshape_for_reading(x, {batch, channels, pixels_of(x)}),
           {kGridSample.name, 2,
            views::expand(views::reshape(index, {batch, 1, reads}), {batch, channels, reads})});
  const auto weighted = [](Expr v, Expr a, Expr b, Expr c) { return v * (a * b * c); };
  const Tensor sums = autograd::taped_sum(
      work, each_point.with(1, channels),
      formula(weighted, reshape_for_reading(values, work), weights[0], weights[1], weights[2]),
      dtype);
  return reshape(sums, {batch, channels, points});
}

/// Zeros in which to add up the input's gradient. Where most pixels are read, it pays to add whole
/// runs of channels, and to lay the sums out like the input afterwards.
Tensor room_for_sums(const prim::SampledPoints& points) {
  const Tensor& x = points.input;
  const bool in_runs = x.size(1) % 4 == 0 && points.grid.size(1) * points.taps >= pixels_of(x);
  Tensor sums = empty_strided(
      x.shape(),
      in_runs ? channels_last::strides(x.shape()) : strides_in_order(x.shape(), x.layout()),
      points.compute(), x.device());
  fill(sums, 0);
  return sums;
}

Tensor fused_samples(const Tensor& x, const Tensor& grid, const Interpolation& how, DType dtype) {
  const Program* tap = programs_for(how).all;
  const Tensor out = empty({x.size(0), x.size(1), grid.size(1)}, dtype, x.device());
  dispatch(prim::GridSample{{tap, how.taps, x, grid}, out});
  const auto backward = [how, tap, dtype, saved_x = save(x), saved_grid = save(grid)](
                            const Tensor& grad, const Needs& needs) {
    const prim::SampledPoints points{tap, how.taps, saved_x.get(), saved_grid.get()};
    const Tensor &input = points.input, &places = points.grid;
    if (autograd::tape_backward()) {
      return autograd::composite_gradients({input, places}, grad, [&](const Tensors& given) {
        return composite_samples(given[0], given[1], how, dtype);
      });
    }
    Tensors grads{needs[0] ? room_for_sums(points) : Tensor(),
                  needs[1] ? empty(places.shape(), places.dtype(), places.device()) : Tensor()};
    dispatch(prim::GridSampleBackward{points, grad, grads[0], grads[1]});
    if (needs[0] && grads[0].strides() != strides_in_order(input.shape(), input.layout())) {
      const Tensor sums =
          std::exchange(grads[0], empty_in_order(input.shape(), input.layout(), input));
      copy(grads[0], sums);
    }
    return grads;
  };
  return record(kGridSample.name, out, {x, grid}, backward);
}

}  // namespace

Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridSampleOptions& options) {
  kGridSample.check_floating(x);
  const DType dtype = kGridSample.dtype_for({x, grid});
  const int axes = x.dim() - 2;
  MEZZO_CHECK(
      (axes == 2 || axes == 3) && grid.dim() == x.dim() && grid.size(0) == x.size(0) &&
          grid.size(-1) == axes,
      "grid_sample: expected images and a grid [batch, height, width, 2], or volumes and a ",
      "grid [batch, depth, height, width, 3], but got ", x.shape(), " and ", grid.shape());
  const int64_t taps = taps_of(options.mode, axes);
  MEZZO_CHECK(pixels_of(x) > 0, "grid_sample: input ", x.shape(), " has an empty spatial axis");
  const int64_t outside =
      std::ranges::find(kPaddingModes, options.padding_mode) - kPaddingModes.begin();
  MEZZO_CHECK_AS(ValueError, outside < std::ssize(kPaddingModes),
                 "grid_sample: padding_mode must be 'zeros', 'border' or 'reflection', but is '",
                 options.padding_mode, "'");

  Shape result(grid.shape().begin(), grid.shape().end() - 1);
  const Tensor points =
      reshape_for_reading(grid, {x.size(0), Shape(result.begin() + 1, result.end()).numel(), axes});
  result.insert(1, x.size(1));
  const bool fuses =
      result.numel() > 0 && (x.device().is_cpu() || !are_deterministic_algorithms_enabled());
  const Interpolation how{taps, options.align_corners, static_cast<Outside>(outside)};
  return reshape((fuses ? fused_samples : composite_samples)(x, points, how, dtype), result);
}

Tensor affine_grid(const Tensor& theta, const Shape& size, bool align_corners) {
  kAffineGrid.check_floating(theta);
  const int axes = size.size() - 2;
  MEZZO_CHECK_AS(ValueError,
                 (axes == 2 || axes == 3) && (theta.shape() == Shape{size[0], axes, axes + 1}),
                 "affine_grid: expected matrices [batch, 2, 3] for images or [batch, 3, 4] for ",
                 "volumes, but got ", theta.shape(), " for size ", size);
  Shape shape = size;
  shape.erase(1);
  shape.push_back(axes);
  const Shape ones = Shape::filled(axes + 2, 1);
  const Tensors columns = unbind(
      reshape_for_reading(theta, ones.with(0, size[0]).with(axes, axes).with(axes + 1, axes + 1)),
      -1);
  const auto column = [&](int i) { return unsqueeze(columns[i], 1); };
  // Not by a GEMM, which under autocast would round the coordinates to 16 bits.
  Operands terms(7, 0);
  terms[6] = column(axes);
  for (int i = 0; i < axes; ++i) {
    const int d = axes - i;
    const auto count = static_cast<double>(shape[d]);
    const double end = (align_corners && count > 1) ? 1 : (count - 1) / count;
    terms[i] = column(i);
    terms[i + 3] =
        views::reshape(linspace(-end, end, shape[d], compute_type(theta.dtype()), theta.device()),
                       ones.with(d, shape[d]));
  }
  const auto mapped = [](Expr a, Expr b, Expr c, Expr x, Expr y, Expr z, Expr shift) {
    return a * x + b * y + c * z + shift;
  };
  return autograd::taped_sum(shape, shape,
                             {&program_of(mapped), compute_type(theta.dtype()), terms},
                             kAffineGrid.dtype_for(theta));
}

}  // namespace mezzo

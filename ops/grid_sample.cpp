#include "mezzo/ops/grid_sample.h"

#include "mezzo/autograd/higher_order.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/map.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/creation.h"
#include "mezzo/ops/join.h"
#include "mezzo/ops/op.h"
#include "mezzo/ops/picking.h"
#include "mezzo/ops/view.h"

namespace mezzo {
namespace {

const Op kGridSample("grid_sample"), kAffineGrid("affine_grid");

/// In the order of `kPaddingModes`.
enum Outside : uint8_t { kZeros, kBorder, kReflection };
constexpr std::array<std::string_view, 3> kPaddingModes = {"zeros", "border", "reflection"};

/// Brings a coordinate into [0, size - 1], unless what lies outside is zeros.
Expr brought_inside(const Expr& c, const Expr& size, const Expr& aligned, const Expr& outside) {
  const Expr low = where(aligned, 0, -0.5), span = size - aligned, distance = abs(c - low);
  const Expr rest = fmod(distance, span), is_back = fmod(floor(distance / span), 2);
  const Expr mirrored = where(span == 0, 0, low + where(is_back, span - rest, rest));
  const Expr free = where(outside == kReflection, mirrored, c);
  return where(outside == kZeros, c, where(free <= 0, 0, where(free >= size - 1, size - 1, free)));
}

/// One of the `taps` pixels along an axis that a grid coordinate reads, and its weight. One outside
/// the input has position 0 and weight 0.
std::array<Expr, 2> grid_tap(const Expr& point, const Expr& tap, const Expr& taps, const Expr& size,
                             const Expr& aligned, const Expr& outside) {
  const Expr pixel = ((point + 1) * (size - aligned) - !aligned) / 2, is_cubic = taps == 4;
  const Expr c = where(is_cubic, pixel, brought_inside(pixel, size, aligned, outside));
  const Expr raw = where(taps == 1, round(c), floor(c) + tap - is_cubic);
  const Expr position = where(is_cubic, brought_inside(raw, size, aligned, outside), raw);
  // Not by `abs`, which has no slope at a whole coordinate.
  const Expr d = where(raw <= c, c - raw, raw - c);
  // The cubic convolution kernel of Keys.
  constexpr double kA = -0.75;
  const Expr cubic = where(tap == 1 || tap == 2, ((kA + 2) * d - (kA + 3)) * d * d + 1,
                           kA * (((d - 5) * d + 8) * d - 4));
  const Expr is_inside = position >= 0 && position < size;
  return {where(is_inside, position, 0),
          where(is_inside, where(taps == 1, 1, where(is_cubic, cubic, 1 - d)), 0)};
}

int64_t taps_of(const std::string& mode, int axes) {
  MEZZO_CHECK_AS(ValueError,
                 mode == "nearest" || mode == "bilinear" || (mode == "bicubic" && axes == 2),
                 "grid_sample: mode must be 'bilinear', 'nearest' or, for images, 'bicubic', but ",
                 "is '", mode, "'");
  if (mode == "nearest") return 1;
  return mode == "bilinear" ? 2 : 4;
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
  const int64_t batch = x.size(0), channels = x.size(1), taps = taps_of(options.mode, axes);
  const int64_t pixels = Shape(x.shape().begin() + 2, x.shape().end()).numel();
  MEZZO_CHECK(pixels > 0, "grid_sample: input ", x.shape(), " has an empty spatial axis");
  const int64_t outside =
      std::ranges::find(kPaddingModes, options.padding_mode) - kPaddingModes.begin();
  MEZZO_CHECK_AS(ValueError, outside < std::ssize(kPaddingModes),
                 "grid_sample: padding_mode must be 'zeros', 'border' or 'reflection', but is '",
                 options.padding_mode, "'");

  // The work has the shape [batch, channels, the taps of each axis..., points].
  Shape result(grid.shape().begin(), grid.shape().end() - 1);
  const int64_t points = Shape(result.begin() + 1, result.end()).numel();
  const Shape each_point = Shape::filled(axes + 3, 1).with(0, batch).with(axes + 2, points);
  const Tensors coordinates = unbind(grid, -1);
  const Tensor numbers = arange(0, taps, 1, kFloat32, x.device());
  Operands positions(3, 0), weights(3, 1), sizes(3, 1);
  for (int a = 0; a < axes; ++a) {
    Formula values = formula([](Expr p, Expr t, Expr n, Expr s, Expr c,
                                Expr o) { return grid_tap(p, t, n, s, c, o)[0]; },
                             reshape_for_reading(coordinates[axes - 1 - a], each_point),
                             views::reshape(numbers, Shape::filled(axes + 3, 1).with(a + 2, taps)),
                             taps, x.size(a + 2), options.align_corners, outside);
    positions[a] = evaluate(values, kInt64);
    values.program = &program_of([](Expr p, Expr t, Expr n, Expr s, Expr c, Expr o) {
      return grid_tap(p, t, n, s, c, o)[1];
    });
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
      pick(reshape_for_reading(x, {batch, channels, pixels}),
           {kGridSample.name, 2,
            views::expand(views::reshape(index, {batch, 1, reads}), {batch, channels, reads})});
  const auto weighted = [](Expr v, Expr a, Expr b, Expr c) { return v * (a * b * c); };
  const Tensor sums = autograd::taped_sum(
      work, each_point.with(1, channels),
      formula(weighted, reshape_for_reading(values, work), weights[0], weights[1], weights[2]),
      dtype);
  result.insert(1, channels);
  return reshape(sums, result);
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

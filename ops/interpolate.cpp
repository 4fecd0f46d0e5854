#include "mezzo/ops/interpolate.h"

#include <cmath>

#include "mezzo/autograd/higher_order.h"
#include "mezzo/core/channels_last.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/map.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/arithmetic.h"
#include "mezzo/ops/convert.h"
#include "mezzo/ops/keeping_op.h"
#include "mezzo/ops/matmul.h"
#include "mezzo/ops/memory_format.h"
#include "mezzo/ops/reduction.h"
#include "mezzo/ops/view.h"
#include "mezzo/ops/windowed.h"

namespace mezzo {
namespace {

using prim::Window;
using Kind = Window::Kind;

const Op kInterpolate("interpolate");
const KeepingOp kPixelShuffle("pixel_shuffle"), kPixelUnshuffle("pixel_unshuffle");

struct Mode {
  std::string_view name;
  Kind kind;
  /// The number of spatial axes that it is for, or 0 for any.
  int axes;
  bool centred;

  bool blends() const { return kind > Kind::kNearest; }
};

constexpr std::array<Mode, 7> kModes = {{{"nearest", Kind::kNearest, 0, false},
                                         {"nearest-exact", Kind::kNearest, 0, true},
                                         {"area", Kind::kAdaptive, 0, false},
                                         {"linear", Kind::kLinear, 1, true},
                                         {"bilinear", Kind::kLinear, 2, true},
                                         {"trilinear", Kind::kLinear, 3, true},
                                         {"bicubic", Kind::kCubic, 2, true}}};

const Mode& checked_mode(const Tensor& x, const InterpolateOptions& options) {
  const auto* mode = std::ranges::find(kModes, options.mode, &Mode::name);
  MEZZO_CHECK_AS(ValueError, mode != kModes.end(), "interpolate: the mode '", options.mode,
                 "' is not supported");
  const int axes = x.dim() - 2;
  MEZZO_CHECK(mode->axes == 0 ? axes >= 1 && axes <= prim::kVolumeAxes : axes == mode->axes,
              "interpolate: mode '", mode->name, "' needs an input of ",
              mode->axes == 0 ? "3 to 5" : concat(mode->axes + 2), " dimensions, but got shape ",
              x.shape());
  MEZZO_CHECK_AS(ValueError, !options.align_corners || mode->blends(),
                 "interpolate: align_corners has no meaning for mode '", mode->name, "'");
  MEZZO_CHECK_AS(ValueError, options.size.has_value() != options.scale_factor.has_value(),
                 "interpolate: give either size or scale_factor");
  MEZZO_CHECK_AS(ValueError, !options.size || options.recompute_scale_factor != true,
                 "interpolate: recompute_scale_factor has no meaning with a size");
  MEZZO_CHECK_AS(ValueError, !options.antialias || mode->axes == 2,
                 "interpolate: antialias is for the modes 'bilinear' and 'bicubic'");
  if (x.dtype() != kUInt8 || mode->kind != Kind::kNearest) kInterpolate.check_floating(x);
  return *mode;
}

double factor_of(const std::vector<double>& factors, int axis, int axes) {
  MEZZO_CHECK_AS(ValueError, factors.size() == 1 || std::ssize(factors) == axes,
                 "interpolate: scale_factor must be one number, or one for each of ", axes,
                 " axes, but has ", factors.size());
  const double factor = factors[factors.size() == 1 ? 0 : axis];
  constexpr double kMostFactor = 1 << 24;
  MEZZO_CHECK_AS(ValueError, factor > 0 && factor <= kMostFactor,
                 "interpolate: scale_factor must be positive and at most 2^24, but is ", factor);
  return factor;
}

/// Resizes one dimension with a filter that is as wide as `window` shrinks it. The filter may span
/// much of the input, so it is applied as a matrix.
Tensor antialiased(const Tensor& x, int dim, const Window& window, int64_t size) {
  const auto filter = [](Expr to, Expr from, Expr scale, Expr is_cubic) {
    const Expr d = abs(from + 0.5 - scale * (to + 0.5)) / maximum(scale, 1);
    const Expr cubic = where(d < 1, (1.5 * d - 2.5) * d * d + 1,
                             where(d < 2, -0.5 * (((d - 5) * d + 8) * d - 4), 0));
    return where(is_cubic, cubic, maximum(1 - d, 0));
  };
  const Tensor weights = empty({size, x.size(dim)}, x.dtype(), x.device());
  Formula values = formula(filter, Operand::coordinate(0), Operand::coordinate(1), window.scale,
                           window.kind == Kind::kCubic);
  values.compute = x.dtype();
  store(weights, std::move(values));
  const ModesGuard restore;
  modes().autocast = {};
  return transpose(linear(transpose(x, dim, -1), weights / sum(weights, {1}, true)), dim, -1);
}

/// Moves each pixel's channels out into a square of pixels, or back. Keeps `x` channels-last.
Tensor shuffled(const Tensor& x, int64_t factor, bool spreads) {
  const int c = x.dim() - 3;
  Shape shape = x.shape();
  shape[c] = spreads ? shape[c] / factor / factor : shape[c] * factor * factor;
  for (int d : {c + 1, c + 2}) shape[d] = spreads ? shape[d] * factor : shape[d] / factor;
  Tensor y = c == 1 && x.stride(1) == 1 ? channels_last::empty(shape, x.dtype(), x.device())
                                        : empty(shape, x.dtype(), x.device());
  if (y.numel() == 0) return y;

  const Tensor &deep = spreads ? x : y, &wide = spreads ? y : x;
  const int64_t channels = wide.size(c), height = deep.size(c + 1), width = deep.size(c + 2);
  const int64_t batch = wide.numel() / (channels * height * width * factor * factor);
  const Tensor from_deep = views::reshape(deep, {batch, channels, factor, factor, height, width});
  const Tensor from_wide = views::permute(
      views::reshape(wide, {batch, channels, height, factor, width, factor}), {0, 1, 3, 5, 2, 4});
  spreads ? copy(from_wide, from_deep) : copy(from_deep, from_wide);
  return y;
}

Tensor shuffle(const Op& op, const Tensor& x, int64_t factor, bool spreads) {
  MEZZO_CHECK(x.dim() >= 3 && factor > 0, op.name, ": expected at least 3 dimensions and a ",
              "positive factor, but got shape ", x.shape(), " and ", factor);
  MEZZO_CHECK(spreads ? x.size(-3) % factor == 0 && x.size(-3) / factor % factor == 0
                      : x.size(-2) % factor == 0 && x.size(-1) % factor == 0,
              op.name, ": the ", spreads ? "channels" : "height and width", " of input ", x.shape(),
              " must be divisible by ", factor, spreads ? " squared" : "");
  return record(op.name, in_format_of(shuffled(x, factor, spreads), x), {x},
                autograd::linear_backward(
                    [=](const Tensor& grad) { return shuffled(grad, factor, !spreads); },
                    [=](const Tensor& y) { return shuffled(y, factor, spreads); }));
}

}  // namespace

Tensor interpolate(const Tensor& x, const InterpolateOptions& options) {
  const Mode& mode = checked_mode(x, options);
  const int axes = x.dim() - 2;
  Windowed call(kInterpolate, x, axes);
  Tensor filtered = options.antialias ? x.to(compute_type(x.dtype())) : x;
  for (int given = 0; given < axes; ++given) {
    const int a = call.volumes().first_axis() + given;
    const auto inputs = static_cast<double>(call.input_size(a));
    const double factor = options.size ? 0 : factor_of(*options.scale_factor, given, axes);
    const int64_t size = options.size
                             ? per_axis(kInterpolate.name, "size", *options.size, axes)[given]
                             : static_cast<int64_t>(inputs * factor);
    const bool follows_factor = !options.size && options.recompute_scale_factor != true;
    // In PyTorch, these two modes follow a scale_factor even where it leaves the size as it was.
    const bool shifts =
        follows_factor && factor != 1 && (mode.name == "bicubic" || mode.name == "nearest-exact");
    if (size == call.input_size(a) && !shifts) continue;
    const auto outputs = static_cast<double>(size);
    Window window{.kind = mode.kind, .scale = inputs / outputs, .centred = mode.centred};
    if (options.align_corners == true) {
      window.scale = size > 1 ? (inputs - 1) / (outputs - 1) : 0;
      window.centred = false;
    } else if (follows_factor) {
      window.scale = 1 / factor;
    }
    call.set_axis(a, window, size);
    if (options.antialias && size != call.input_size(a))
      filtered = antialiased(filtered, given + 2, window, size);
  }
  if (!options.antialias) return call.resampled();
  const MemoryFormat format =
      suggests_channels_last(x) ? MemoryFormat::kChannelsLast : MemoryFormat::kContiguous;
  return clone(filtered.to(kInterpolate.dtype_for(x)), format);
}

Tensor pixel_shuffle(const Tensor& x, int64_t factor) {
  return shuffle(kPixelShuffle, x, factor, true);
}

Tensor pixel_unshuffle(const Tensor& x, int64_t factor) {
  return shuffle(kPixelUnshuffle, x, factor, false);
}

}  // namespace mezzo

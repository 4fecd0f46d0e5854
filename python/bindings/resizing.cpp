#include "mezzo/ops/interpolate.h"
#include "mezzo/python/bindings/per_axis.h"

namespace mezzo::python {
namespace {

Tensor resize(const Tensor& x, const std::optional<Shape>& size,
              const std::optional<OneOrMany<double>>& scale_factor, const std::string& mode,
              std::optional<bool> align_corners, std::optional<bool> recompute, bool antialias) {
  InterpolateOptions options{size, {}, mode, align_corners, recompute, antialias};
  if (scale_factor) options.scale_factor = as_many(*scale_factor);
  return interpolate(x, options);
}

const Binding kResizingBinding([](Scopes& scopes) {
  const char* const resizes = "Resizes the spatial axes, to a size or by a factor.";
  scopes.nn_function("interpolate", &resize, "input"_a, "size"_a = py::none(),
                     "scale_factor"_a = py::none(), "mode"_a = "nearest",
                     "align_corners"_a = py::none(), "recompute_scale_factor"_a = py::none(),
                     "antialias"_a = false, resizes);

  const char *const spreads = "Spreads each pixel's channels over a square of pixels.",
                    *const gathers = "Gathers each square of pixels into one pixel's channels.";
  scopes.nn_function("pixel_shuffle", &pixel_shuffle, "input"_a, "upscale_factor"_a, spreads);
  scopes.nn_function("pixel_unshuffle", &pixel_unshuffle, "input"_a, "downscale_factor"_a, gathers);
});

}  // namespace
}  // namespace mezzo::python

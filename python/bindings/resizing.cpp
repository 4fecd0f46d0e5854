#include "mezzo/nn/padding.h"
#include "mezzo/nn/upsampling.h"
#include "mezzo/python/bindings/per_axis.h"

namespace mezzo::python {
namespace {

using namespace mezzo::nn;
Tensor resize(const Tensor& x, const std::optional<Shape>& size,
              const std::optional<OneOrMany<double>>& scale_factor, const std::string& mode,
              std::optional<bool> align_corners, std::optional<bool> recompute, bool antialias) {
  MEZZO_CHECK_AS(ValueError, !antialias, "interpolate: antialias is not supported");
  InterpolateOptions options{size, {}, mode, align_corners, recompute};
  if (scale_factor) options.scale_factor = as_many(*scale_factor);
  return interpolate(x, options);
}

void bind_upsampling(Scopes& scopes) {
  const char* const resizes = "Resizes the spatial axes, to a size or by a factor.";
  const Field size = per_axis(field("size", &InterpolateOptions::size)),
              factor = per_axis(field("scale_factor", &InterpolateOptions::scale_factor));
  bind_module<Upsample>(
      scopes.nn, "Upsample", resizes,
      {size, factor, field("mode", &InterpolateOptions::mode),
       field("align_corners", &InterpolateOptions::align_corners),
       field("recompute_scale_factor", &InterpolateOptions::recompute_scale_factor)});
  bind_module<UpsamplingNearest2d, Upsample>(scopes.nn, "UpsamplingNearest2d",
                                             "Resizes images by repeating pixels.", {size, factor});
  bind_module<UpsamplingBilinear2d, Upsample>(scopes.nn, "UpsamplingBilinear2d",
                                              "Resizes images bilinearly, with corners aligned.",
                                              {size, factor});
  scopes.nn_function("interpolate", &resize, "input"_a, "size"_a = py::none(),
                     "scale_factor"_a = py::none(), "mode"_a = "nearest",
                     "align_corners"_a = py::none(), "recompute_scale_factor"_a = py::none(),
                     "antialias"_a = false, resizes);

  const char *const spreads = "Spreads each pixel's channels over a square of pixels.",
                    *const gathers = "Gathers each square of pixels into one pixel's channels.";
  bind_module<PixelShuffle>(scopes.nn, "PixelShuffle", spreads,
                            {required("upscale_factor", &PixelShuffleOptions::factor)});
  bind_module<PixelUnshuffle>(scopes.nn, "PixelUnshuffle", gathers,
                              {required("downscale_factor", &PixelShuffleOptions::factor)});
  scopes.nn_function("pixel_shuffle", &pixel_shuffle, "input"_a, "upscale_factor"_a, spreads);
  scopes.nn_function("pixel_unshuffle", &pixel_unshuffle, "input"_a, "downscale_factor"_a, gathers);
}

template <int kAxes>
void bind_padding(Scopes& scopes) {
  using ConstantPad = Pad<kAxes, PadMode::kConstant>;
  const Field padding = per_axis(required("padding", &PadOptions::padding));
  bind_module<ConstantPad>(scopes.nn, name_with_axes("ConstantPad", kAxes), "Pads with a value.",
                           {padding, required("value", &PadOptions::value)});
  bind_module<ZeroPad<kAxes>, ConstantPad>(scopes.nn, name_with_axes("ZeroPad", kAxes),
                                           "Pads with zeros.", {padding});
  bind_module<Pad<kAxes, PadMode::kReflect>>(scopes.nn, name_with_axes("ReflectionPad", kAxes),
                                             "Pads with a mirror image of the border.", {padding});
  bind_module<Pad<kAxes, PadMode::kReplicate>>(scopes.nn, name_with_axes("ReplicationPad", kAxes),
                                               "Pads by repeating the edge.", {padding});
}

const Binding kResizingBinding([](Scopes& scopes) {
  bind_upsampling(scopes);
  bind_padding<1>(scopes);
  bind_padding<2>(scopes);
  bind_padding<3>(scopes);
});

}  // namespace
}  // namespace mezzo::python

// A layer written in C++, and bound so that Python can train it like any other.

#include "mezzo/nn/nn.h"
#include "mezzo/python/bindings/module_class.h"

namespace {

using namespace mezzo;

struct HighwayOptions {
  int64_t features = 0;
  /// Negative, so that the layer starts by passing its input on.
  double gate_shift = -1;
};

struct Highway : nn::Layer {
  explicit Highway(const HighwayOptions& options) : options(options) {}

  Tensor forward(const Tensor& x) override {
    return x + sigmoid(gate(x) + options.gate_shift) * (relu(transform(x)) - x);
  }

  HighwayOptions options;
  nn::Child<nn::Linear> gate = add<nn::Linear>("gate", options.features, options.features);
  nn::Child<nn::Linear> transform =
      add<nn::Linear>("transform", options.features, options.features);
};

}  // namespace

PYBIND11_MODULE(highway, module) {
  pybind11::module_::import("mezzo");  // Defines the base classes.
  python::bind_module<Highway>(module, "Highway", "A highway layer (Srivastava et al., 2015).",
                               {python::required("features", &HighwayOptions::features),
                                python::field("gate_shift", &HighwayOptions::gate_shift)});
}

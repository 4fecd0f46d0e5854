// Modules written in C++, and bound so that Python can train them like any other.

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

struct EncoderOptions {
  int64_t features = 0, depth = 2;
};

/// Any `forward` will do, such as this one with its optional second tensor.
struct Encoder : nn::Module {
  explicit Encoder(const EncoderOptions& options) : options(options) {
    for (int64_t i = 0; i < options.depth; ++i)
      blocks->append<Highway>(HighwayOptions{options.features});
  }

  Tensor forward(const Tensor& x, const Tensor& context = {}) const {
    return blocks(context.defined() ? x + context : x) * gain;
  }

  EncoderOptions options;
  nn::Child<nn::Sequential> blocks = add<nn::Sequential>("blocks");
  Tensor gain = register_parameter("gain", ones({options.features}));
};

/// A module needs no options struct, and its arguments and results need not be tensors.
struct Mixer : nn::Module {
  explicit Mixer(int64_t features) : out(add<nn::Linear>("out", features, features)) {}

  std::pair<Tensor, int64_t> forward(const Tensors& parts, const std::string& mode) const {
    const Tensor all = stack(parts);
    return {out(mode == "max" ? all.amax(0) : all.mean(0)), all.size(0)};
  }

  nn::Child<nn::Linear> out;
};

}  // namespace

PYBIND11_MODULE(highway, module) {
  python::bind_module<Highway>(module, "Highway", "A highway layer (Srivastava et al., 2015).",
                               {python::required("features", &HighwayOptions::features),
                                python::field("gate_shift", &HighwayOptions::gate_shift)});
  python::bind_module<Encoder>(module, "Encoder", "Highway layers, one after another.",
                               {python::required("features", &EncoderOptions::features),
                                python::field("depth", &EncoderOptions::depth)});
  python::bind_module<Mixer>(module, "Mixer", "Pools tensors.", pybind11::init<int64_t>(),
                             pybind11::arg("features"));
}

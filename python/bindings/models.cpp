#include "mezzo/models/lstm_lm.h"
#include "mezzo/models/resnet3d.h"
#include "mezzo/models/seq2seq.h"
#include "mezzo/models/vae.h"
#include "mezzo/models/vqvae3d.h"
#include "mezzo/ops/nearest_code.h"
#include "mezzo/python/bindings/module_class.h"

// python/mezzo/models.py makes modules of these.
namespace mezzo::python {
namespace {

using namespace mezzo::models;

/// An LSTM's (hidden, cell).
using StatePair = std::pair<Tensor, Tensor>;

std::pair<Tensor, StatePair> forward_with_pair(LstmLm& self, const Tensor& words,
                                               const std::optional<StatePair>& state) {
  const RecurrentResult result =
      self.forward(words, state ? RecurrentState{state->first, state->second} : RecurrentState{});
  return {result.output, {result.state.hidden, result.state.cell}};
}

void bind_sequence_models(Scopes& scopes) {
  bind_core<LstmLm>(
      scopes.models, "LstmLm",
      {field("vocab_size", &LstmLmOptions::vocab_size),
       field("hidden_size", &LstmLmOptions::hidden_size),
       field("num_layers", &LstmLmOptions::num_layers), field("dropout", &LstmLmOptions::dropout),
       field("init_range", &LstmLmOptions::init_range)})
      .def("forward", &forward_with_pair, "words"_a, "state"_a = py::none());

  using Options = Seq2SeqOptions;
  bind_core<Seq2Seq>(
      scopes.models, "Seq2Seq",
      {field("source_vocab_size", &Options::source_vocab_size),
       field("target_vocab_size", &Options::target_vocab_size),
       field("embedding_size", &Options::embedding_size),
       field("hidden_size", &Options::hidden_size), field("num_layers", &Options::num_layers),
       field("cell", &Options::cell), field("bidirectional", &Options::bidirectional),
       field("attention", &Options::attention), field("dropout", &Options::dropout)})
      .def("forward", &Seq2Seq::forward, "source"_a, "target"_a)
      .def(
          "translate",
          [](Seq2Seq& self, const Tensor& source, int64_t beam_size,
             std::optional<int64_t> max_length, double length_penalty) {
            return self.translate(source, {beam_size, max_length, length_penalty});
          },
          "source"_a, "beam_size"_a = 1, "max_length"_a = py::none(), "length_penalty"_a = 1.0);
}

using nn::VectorQuantizer;
using nn::VectorQuantizerOptions;

template <class M>
py::object forward_to_tuple(M& self, const Tensor& input) {
  return result_for_python(self.forward(input));
}

void bind_volume_models(Scopes& scopes) {
  scopes.nn_function(
      "nearest_code", &nearest_code, "input"_a, "codes"_a,
      "For each vector of [..., width], the position of the nearest row of `codes`.");
  bind_core<VectorQuantizer>(scopes.nn, "VectorQuantizer",
                             {required("num_codes", &VectorQuantizerOptions::num_codes),
                              required("code_size", &VectorQuantizerOptions::code_size),
                              field("decay", &VectorQuantizerOptions::decay),
                              field("commitment_cost", &VectorQuantizerOptions::commitment_cost),
                              field("restart_below", &VectorQuantizerOptions::restart_below)})
      .def("forward", &forward_to_tuple<VectorQuantizer>, "input"_a)
      .def("decode", &VectorQuantizer::decode, "indices"_a);

  bind_core<ResNet3d>(
      scopes.models, "ResNet3d",
      {field("depth", &ResNet3dOptions::depth), field("num_classes", &ResNet3dOptions::num_classes),
       field("in_channels", &ResNet3dOptions::in_channels),
       field("groups", &ResNet3dOptions::groups),
       field("small_input", &ResNet3dOptions::small_input)});

  bind_core<VqVae3d>(
      scopes.models, "VqVae3d",
      {field("in_channels", &VqVae3dOptions::in_channels),
       field("num_codes", &VqVae3dOptions::num_codes), field("decay", &VqVae3dOptions::decay),
       field("commitment_cost", &VqVae3dOptions::commitment_cost),
       field("restart_below", &VqVae3dOptions::restart_below)})
      .def("forward", &forward_to_tuple<VqVae3d>, "volumes"_a);

  bind_core<Vae>(
      scopes.models, "Vae",
      {field("in_channels", &VaeOptions::in_channels), field("height", &VaeOptions::height),
       field("width", &VaeOptions::width), field("latent_size", &VaeOptions::latent_size),
       field("hidden_channels", &VaeOptions::hidden_channels)})
      .def("forward", &forward_to_tuple<Vae>, "images"_a)
      .def("encode", &Vae::encode, "images"_a)
      .def("decode", &Vae::decode, "latents"_a);
}

const Binding kModelsBinding([](Scopes& scopes) {
  bind_sequence_models(scopes);
  bind_volume_models(scopes);
});

}  // namespace
}  // namespace mezzo::python

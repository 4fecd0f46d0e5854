#include "mezzo/models/lstm_lm.h"
#include "mezzo/models/seq2seq.h"
#include "mezzo/python/bindings/module_class.h"
#include "mezzo/python/bindings/recurrent.h"

namespace mezzo::python {
namespace {

using namespace mezzo::models;

const Binding kBinding([](Scopes& scopes) {
  bind_module<LstmLm, nn::Module>(
      scopes.models, "LstmLm",
      "A word-level LSTM language model; by default the medium one of Zaremba et al. (2014).",
      {field("vocab_size", &LstmLmOptions::vocab_size),
       field("hidden_size", &LstmLmOptions::hidden_size),
       field("num_layers", &LstmLmOptions::num_layers), field("dropout", &LstmLmOptions::dropout),
       field("init_range", &LstmLmOptions::init_range)})
      .def("forward", &forward_with_pair<LstmLm>, "words"_a, "state"_a = py::none(),
           "From words [steps, batch] to logits [steps, batch, vocab] and the next state.");

  using Options = Seq2SeqOptions;
  bind_module<Seq2Seq, nn::Module>(
      scopes.models, "Seq2Seq",
      "A recurrent encoder and decoder with attention. Word 0 is padding, 1 starts a target, and 2 "
      "ends a sentence.",
      {field("source_vocab_size", &Options::source_vocab_size),
       field("target_vocab_size", &Options::target_vocab_size),
       field("embedding_size", &Options::embedding_size),
       field("hidden_size", &Options::hidden_size), field("num_layers", &Options::num_layers),
       field("cell", &Options::cell), field("bidirectional", &Options::bidirectional),
       field("attention", &Options::attention), field("dropout", &Options::dropout)})
      .def("forward", &Seq2Seq::forward, "source"_a, "target"_a,
           "From words [steps, batch] to logits [steps, batch, vocab] for the target's next words.")
      .def(
          "translate",
          [](Seq2Seq& self, const Tensor& source, int64_t beam_size,
             std::optional<int64_t> max_length, double length_penalty) {
            return self.translate(source, {beam_size, max_length, length_penalty});
          },
          "source"_a, "beam_size"_a = 1, "max_length"_a = py::none(), "length_penalty"_a = 1.0,
          "The best translations found, as padded words [steps, batch]. A beam of 1 is greedy.");
});

}  // namespace
}  // namespace mezzo::python

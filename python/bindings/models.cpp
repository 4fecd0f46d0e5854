#include "mezzo/models/lstm_lm.h"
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
});

}  // namespace
}  // namespace mezzo::python

#include "mezzo/python/bindings/recurrent.h"

#include "mezzo/nn/recurrent.h"
#include "mezzo/python/bindings/module_class.h"

namespace mezzo::python {
namespace {

template <class M>
auto bind_recurrent(Scopes& scopes, const char* name, const char* doc) {
  using Options = nn::RecurrentOptions;
  return bind_module<M, nn::Module>(
             scopes.nn, name, doc,
             {required("input_size", &Options::input_size),
              required("hidden_size", &Options::hidden_size),
              field("num_layers", &Options::num_layers), field("bias", &Options::bias),
              field("batch_first", &Options::batch_first), field("dropout", &Options::dropout)})
      .def("reset_parameters", &M::reset_parameters)
      .def(
          "flatten_parameters", [](const M& /*self*/) {}, "Does nothing, as Mezzo never needs it.");
}

const Binding kBinding([](Scopes& scopes) {
  bind_recurrent<nn::LSTM>(scopes, "LSTM", "Stacked long short-term memory layers.")
      .def("forward", &forward_with_pair<nn::LSTM>, "input"_a, "hx"_a = py::none());
  bind_recurrent<nn::GRU>(scopes, "GRU", "Stacked gated recurrent layers.")
      .def(
          "forward",
          [](nn::GRU& self, const Tensor& input, const OptionalTensor& hidden) {
            const RecurrentResult result = self.forward(input, {or_undefined(hidden)});
            return std::pair(result.output, result.state.hidden);
          },
          "input"_a, "hx"_a = py::none());
});

}  // namespace
}  // namespace mezzo::python

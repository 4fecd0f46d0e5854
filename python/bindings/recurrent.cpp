#include "mezzo/nn/recurrent.h"

#include "mezzo/core/copy.h"
#include "mezzo/python/bindings/module_class.h"

namespace mezzo::python {
namespace {

using nn::Recurrent, nn::RecurrentBase, nn::RecurrentCell;
using nn::RecurrentOptions;
using Integers = std::vector<int64_t>;

/// A PackedSequence, as mezzo/nn/utils/rnn.py passes and takes it.
using Packed = std::tuple<Tensor, Integers, Integers>;
Packed to_parts(const PackedSequence& x) { return {x.data, x.batch_sizes, x.sorted_indices}; }
PackedSequence from_parts(const Packed& parts) {
  return {std::get<0>(parts), std::get<1>(parts), std::get<2>(parts)};
}

/// mezzo/nn/_recurrent.py builds each `forward` on these.
void bind_bases(const py::module_& scope) {
  py::class_<RecurrentBase, nn::Module, std::shared_ptr<RecurrentBase>>(scope, "_RecurrentBase")
      .def("reset_parameters", &RecurrentBase::reset_parameters);
  py::class_<Recurrent, RecurrentBase, std::shared_ptr<Recurrent>>(
      scope, "RNNBase", "The base class of LSTM, GRU and RNN.")
      .def("_run",
           [](Recurrent& self, const Tensor& x, const OptionalTensor& h, const OptionalTensor& c,
              const OptionalTensor& lengths) {
             const auto [output, state] =
                 self.forward(x, {or_undefined(h), or_undefined(c)}, or_undefined(lengths));
             return py::make_tuple(output, state.hidden, state.cell);
           })
      .def("_run_packed",
           [](Recurrent& self, const Packed& x, const OptionalTensor& h, const OptionalTensor& c) {
             const auto [output, state] =
                 self.forward(from_parts(x), {or_undefined(h), or_undefined(c)});
             return py::make_tuple(output.data, state.hidden, state.cell);
           });
  py::class_<RecurrentCell, RecurrentBase, std::shared_ptr<RecurrentCell>>(
      scope, "RNNCellBase", "The base class of LSTMCell, GRUCell and RNNCell.")
      .def("_run", [](RecurrentCell& self, const Tensor& x, const OptionalTensor& h,
                      const OptionalTensor& c) {
        const RecurrentState state = self.forward(x, {or_undefined(h), or_undefined(c)});
        return py::make_tuple(state.hidden, state.cell);
      });
}

void bind_recurrent_layers(const py::module_& scope) {
  const Field input = required("input_size", &RecurrentOptions::input_size),
              hidden = required("hidden_size", &RecurrentOptions::hidden_size),
              layers = field("num_layers", &RecurrentOptions::num_layers),
              nonlinearity = field("nonlinearity", &RecurrentOptions::nonlinearity),
              bias = field("bias", &RecurrentOptions::bias),
              batch_first = field("batch_first", &RecurrentOptions::batch_first),
              dropout = field("dropout", &RecurrentOptions::dropout),
              both = field("bidirectional", &RecurrentOptions::bidirectional),
              projection = field("proj_size", &RecurrentOptions::proj_size);
  bind_module<nn::LSTM, Recurrent>(
      scope, "LSTM", "Stacked long short-term memory layers.",
      {input, hidden, layers, bias, batch_first, dropout, both, projection});
  bind_module<nn::GRU, Recurrent>(scope, "GRU", "Stacked gated recurrent layers.",
                                  {input, hidden, layers, bias, batch_first, dropout, both});
  bind_module<nn::RNN, Recurrent>(
      scope, "RNN", "Stacked Elman layers, with tanh or ReLU.",
      {input, hidden, layers, nonlinearity, bias, batch_first, dropout, both});
  bind_module<nn::LSTMCell, RecurrentCell>(scope, "LSTMCell", "One step of an LSTM.",
                                           {input, hidden, bias});
  bind_module<nn::GRUCell, RecurrentCell>(scope, "GRUCell", "One step of a GRU.",
                                          {input, hidden, bias});
  bind_module<nn::RNNCell, RecurrentCell>(scope, "RNNCell", "One step of an RNN.",
                                          {input, hidden, bias, nonlinearity});
}

const Binding kRecurrentBinding([](Scopes& scopes) {
  bind_bases(scopes.nn);
  bind_recurrent_layers(scopes.nn);
  scopes.root.def("pad_sequence", &pad_sequence);
  scopes.root.def("pack_padded_sequence",
                  [](const Tensor& x, const Integers& lengths, bool batch_first, bool sorted) {
                    return to_parts(pack_padded_sequence(x, lengths, batch_first, sorted));
                  });
  scopes.root.def("pad_packed_sequence", [](const Packed& x, bool batch_first, Scalar padding,
                                            std::optional<int64_t> total_length) {
    const auto [data, lengths] =
        pad_packed_sequence(from_parts(x), batch_first, padding, total_length);
    return py::make_tuple(data, tensor(lengths));
  });
});

}  // namespace
}  // namespace mezzo::python

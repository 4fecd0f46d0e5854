#include "mezzo/nn/recurrent.h"

#include "mezzo/core/copy.h"
#include "mezzo/python/bindings/callbacks.h"

namespace mezzo::python {
namespace {

using Integers = std::vector<int64_t>;

/// A PackedSequence, as mezzo/nn/utils/rnn.py passes and takes it.
using Packed = std::tuple<Tensor, Integers, Integers>;
Packed to_parts(const PackedSequence& x) { return {x.data, x.batch_sizes, x.sorted_indices}; }
PackedSequence from_parts(const Packed& parts) {
  return {std::get<0>(parts), std::get<1>(parts), std::get<2>(parts)};
}

/// From PyTorch's name for it.
CellKind cell_named(const std::string& mode) {
  if (mode == "LSTM") return CellKind::kLstm;
  if (mode == "GRU") return CellKind::kGru;
  if (mode == "RNN_TANH") return CellKind::kTanh;
  return mode == "RNN_RELU" ? CellKind::kRelu : nn::elman_cell(mode);
}

/// What mezzo/nn/modules/rnn.py builds its layers and cells on.
void bind_recurrent_layers(py::module_& scope) {
  scope.def("recurrent_shapes", [](const std::string& mode, int64_t inputs, int64_t hidden,
                                   int64_t layers, double dropout, bool both, int64_t projection) {
    const nn::RecurrentOptions options{inputs, hidden,  layers, true,
                                       false,  dropout, both,   projection};
    nn::check_recurrent_options(options);
    std::vector<std::array<Shape, 5>> shapes(layers);
    for (int64_t layer = 0; layer < layers; ++layer)
      shapes[layer] = nn::recurrent_shapes(cell_named(mode), options, layer);
    return shapes;
  });
  scope.def("run_recurrent",
            [](const std::string& mode, py::handle weights, const Tensors& projections,
               double dropout, bool both, bool batch_first, const Tensor& x,
               const OptionalTensor& h, const OptionalTensor& c, const OptionalTensor& lengths) {
              const nn::RecurrentFunction layers{
                  cell_named(mode), tensors_from(weights), dropout, both, batch_first, projections};
              const auto [output, state] =
                  layers.on_padded(x, {or_undefined(h), or_undefined(c)}, or_undefined(lengths));
              return std::tuple(output, state.hidden, state.cell);
            });
  scope.def("run_packed", [](const std::string& mode, py::handle weights,
                             const Tensors& projections, double dropout, bool both, const Packed& x,
                             const OptionalTensor& h, const OptionalTensor& c) {
    const nn::RecurrentFunction layers{
        cell_named(mode), tensors_from(weights), dropout, both, false, projections};
    const auto [output, state] =
        layers.on_packed(from_parts(x), {or_undefined(h), or_undefined(c)});
    return std::tuple(output.data, state.hidden, state.cell);
  });
  scope.def("run_cell", [](const std::string& mode, py::handle weights, const Tensor& x,
                           const OptionalTensor& h, const OptionalTensor& c) {
    const nn::RecurrentFunction cell{cell_named(mode), tensors_from(weights)};
    const RecurrentState state = cell.on_step(x, {or_undefined(h), or_undefined(c)});
    return std::pair(state.hidden, state.cell);
  });
}

const Binding kRecurrentBinding([](Scopes& scopes) {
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

#pragma once

#include "mezzo/ops/recurrent.h"
#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {

/// An LSTM's (hidden, cell).
using StatePair = std::pair<Tensor, Tensor>;

/// Calls the `forward` of a module that has an LSTM's signature.
template <class M>
std::pair<Tensor, StatePair> forward_with_pair(M& self, const Tensor& input,
                                               const std::optional<StatePair>& state) {
  const RecurrentResult result =
      self.forward(input, state ? RecurrentState{state->first, state->second} : RecurrentState{});
  return {result.output, {result.state.hidden, result.state.cell}};
}

}  // namespace mezzo::python

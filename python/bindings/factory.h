#pragma once

#include "mezzo/ops/memory_format.h"
#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {

using OptionalDType = std::optional<DType>;
using OptionalFormat = std::optional<MemoryFormat>;
using OptionalDevice = std::optional<Device>;

/// Binds a function that makes a tensor. `body` ends with the arguments dtype, device and
/// requires_grad, and `extra` names those before them.
template <class Function, class... Extra>
void bind_factory(Scopes& scopes, const char* name, Function body, const Extra&... extra) {
  scopes.function(name, body, extra..., "dtype"_a = py::none(), "device"_a = py::none(),
                  "requires_grad"_a = false);
}

/// Uninitialised, with the dtype, device and layout of `model` unless others are given.
inline Tensor blank_like(const Tensor& model, OptionalFormat format, OptionalDType dtype,
                         OptionalDevice device) {
  return empty_in_format(model, format.value_or(MemoryFormat::kPreserve),
                         dtype.value_or(model.dtype()), device.value_or(model.device()));
}

}  // namespace mezzo::python

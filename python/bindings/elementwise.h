#pragma once

#include "mezzo/ops/elementwise.h"
#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {

/// The elementwise op that was declared under `name`.
const Elementwise& elementwise(std::string_view name);

/// Add `mezzo.name`, `Tensor.name` and `Tensor.name_`.
void bind_unary(Scopes& scopes, const std::string& name);
void bind_binary(Scopes& scopes, const std::string& name);

}  // namespace mezzo::python

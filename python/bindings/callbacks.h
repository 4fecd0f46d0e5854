#pragma once

#include "mezzo/python/bindings/bindings.h"

// For Python functions that C++ keeps and calls.

namespace mezzo::python {

/// Reads a sequence of tensors, in which None stands for an undefined one.
Tensors tensors_from(py::handle sequence);

/// Wraps a function from a list of tensors to a sequence of them. The result takes the interpreter
/// lock when it needs it.
std::function<Tensors(const Tensors&)> tensor_function(py::object function);

}  // namespace mezzo::python

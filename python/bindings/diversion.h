#pragma once

#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {

/// Prepares every function and method below `scope` for Python to take its calls. It has to come
/// before anything has hashed them, as a function's hash follows its entry point.
void make_divertible(py::handle scope);

}  // namespace mezzo::python

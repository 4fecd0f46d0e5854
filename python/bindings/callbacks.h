#pragma once

#include "mezzo/python/bindings/bindings.h"

// For Python functions that C++ keeps and calls.

namespace mezzo::python {

/// Reads a sequence of tensors, in which None stands for an undefined one.
inline Tensors tensors_from(py::handle sequence) {
  Tensors tensors;
  for (const py::handle entry : sequence) {
    if (!entry.is_none() && !is_tensor(entry))
      throw py::type_error(
          concat("expected a Tensor or None, not ", Py_TYPE(entry.ptr())->tp_name));
    tensors.push_back(entry.is_none() ? Tensor() : entry.cast<Tensor>());
  }
  return tensors;
}

}  // namespace mezzo::python

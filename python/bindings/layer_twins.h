#pragma once

#include "mezzo/nn/module.h"
#include "mezzo/python/bindings/bindings.h"

namespace mezzo::python {

/// A class of `mezzo.nn` and the arguments with which it does what a C++ layer does.
struct LayerTwin {
  std::string name;
  py::dict arguments;
};

/// Empty for a module that has no such class, as a user's own has not.
std::optional<LayerTwin> layer_twin_of(const nn::Module& module);

}  // namespace mezzo::python

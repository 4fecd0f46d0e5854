#pragma once

#include <string>

#include "mezzo/core/tensor.h"

namespace mezzo::models {

using Activation = Tensor (*)(const Tensor&);

/// By transformers' names, such as "gelu_new". An unknown one raises an error about `setting`.
Activation activation_named(const std::string& name, const char* setting);

}  // namespace mezzo::models

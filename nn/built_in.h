#pragma once

#include <variant>

#include "mezzo/nn/module.h"

/// What is known of Mezzo's own layers by their types alone.
namespace mezzo::nn {

/// A layer as Python's `mezzo.nn` would construct it.
struct LayerDescription {
  using Value = std::variant<std::monostate, bool, int64_t, double, std::string, Shape,
                             std::vector<double>, std::vector<std::optional<int64_t>>>;

  std::string name;
  Named<Value> arguments;
};

/// Both are empty for any other module.
std::optional<LayerDescription> describe_layer(const Module& module);
Recipe built_in_recipe(const Module& module);

}  // namespace mezzo::nn

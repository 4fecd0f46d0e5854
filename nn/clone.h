#pragma once

#include "mezzo/nn/module.h"

namespace mezzo::nn {

/// What `clone` does, with `make` in place of the module's own recipe if it is not empty.
std::shared_ptr<Module> clone_by(const Module& module, const Recipe& recipe);

/// A deep copy, with the same values, devices, ties and modes, but without gradients or hooks. The
/// module is constructed again: from `arguments` if there are any, else from its `options`, or from
/// what `make`, `add` or `append` was given. So its other C++ fields start afresh.
template <std::derived_from<Module> M, class... Arguments>
std::shared_ptr<M> clone(const M& module, const Arguments&... arguments) {
  Recipe recipe;
  if constexpr (sizeof...(Arguments) > 0) {
    recipe.make = [&](const Module& /*original*/) { return make<M>(arguments...); };
  } else if (typeid(module) == typeid(M)) {
    recipe = recipe_for<M>();
  }
  return std::dynamic_pointer_cast<M>(clone_by(module, recipe));
}

}  // namespace mezzo::nn

#pragma once

#include <functional>

#include "mezzo/core/tensor.h"

namespace mezzo::parallel {

/// Room for many tensors in one vector for each dtype, so that one collective can carry them.
struct Flat {
  Flat() = default;
  /// Uninitialised. `type_for` gives a part's dtype from its model's.
  Flat(const Tensors& models, Device device, DType (*type_for)(DType) = nullptr);
  /// A copy of tensors on one device. There may be none.
  static Flat of(const Tensors& tensors);

  Tensors vectors;
  /// Views of the vectors, each shaped and laid out like its model.
  Tensors parts;
};

/// Copies between tensors on one device, in one launch.
void copy_each(const Tensors& targets, const Tensors& sources);

template <class Named>
Tensors tensors_of(const Named& named) {
  Tensors tensors;
  for (const auto& [name, tensor] : named) tensors.push_back(tensor);
  return tensors;
}

}  // namespace mezzo::parallel

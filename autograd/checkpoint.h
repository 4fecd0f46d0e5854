#pragma once

#include "mezzo/autograd/node.h"

namespace mezzo::autograd {

/// Runs `forward`, but keeps nothing that it saves: a backward pass runs it again, with the same
/// random numbers and autocast. Gradients reach every tensor that it uses, among `inputs` or not.
Tensors checkpoint(Forward forward, const Tensors& inputs);

/// Something that has been set up on this thread for a while, such as a module's whole weights. A
/// function that is checkpointed meanwhile has it set up again for its second run.
class Surroundings {
 public:
  /// Sets it up around a call of `run`.
  using Enter = std::function<void(const std::function<void()>& run)>;

  [[nodiscard]] explicit Surroundings(Enter enter);
  Surroundings(const Surroundings&) = delete;
  Surroundings& operator=(const Surroundings&) = delete;
  ~Surroundings();
};

}  // namespace mezzo::autograd

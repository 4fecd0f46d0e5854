#pragma once

#include "mezzo/autograd/node.h"

namespace mezzo::autograd {

/// Runs `forward`, but keeps nothing that it saves: a backward pass runs it again, with the same
/// random numbers and autocast. Gradients reach every tensor that it uses, among `inputs` or not.
Tensors checkpoint(Forward forward, const Tensors& inputs);

}  // namespace mezzo::autograd

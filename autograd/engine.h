#pragma once

#include "mezzo/autograd/node.h"

namespace mezzo::autograd {

/// Adds the gradients of `outputs` to the `.grad` of every leaf that they depend on. An undefined
/// or missing seed is 1, for an output of one element. With `inputs`, only their `.grad` changes.
/// With `create_graph`, the pass itself goes on the tape, so that gradients can be differentiated;
/// that usually needs `retain_graph` too.
void backward(const Tensors& outputs, const Tensors& seeds = {}, bool retain_graph = false,
              const Tensors& inputs = {}, bool create_graph = false);

/// Returns the gradients of `outputs` with respect to `inputs`, undefined for an input that they do
/// not depend on, and leaves every `.grad` alone.
Tensors grad(const Tensors& outputs, const Tensors& inputs, const Tensors& seeds = {},
             bool retain_graph = false, bool create_graph = false);

/// For a backward function that has taped its work anew: the gradients that arrive at `exits`,
/// which are older than that work. Nothing beyond them runs, nor do their hooks. A leaf's
/// gradient may be in 16 bits.
Tensors grad_up_to(const std::vector<Edge>& exits, const Tensors& outputs, const Tensors& seeds,
                   const char* op, bool retain_graph = false, bool create_graph = false);

/// Drops the gradients of `leaves`, or fills them with zeros.
void zero_grad(const Tensors& leaves, bool set_to_none = true);

/// For use inside a backward function: its op, and whether it may be called again.
const char* running_node_name();
bool graph_is_retained();
const std::shared_ptr<Node>& running_node();
/// Whether the pass creates a graph. If so, this turns the tape on for the rest of the backward
/// function, which must then make its results with recorded ops (autograd/higher_order.h).
/// Differentiating the results of a function that never asks raises.
bool tape_backward();

}  // namespace mezzo::autograd

#pragma once

#include "mezzo/autograd/hook_list.h"
#include "mezzo/autograd/node.h"

namespace mezzo::autograd {

/// Sees a tensor's whole gradient, and returns a replacement or an undefined tensor.
using GradientHook = std::function<Tensor(const Tensor& gradient)>;
/// Sees a leaf once its `.grad` is complete.
using LeafHook = std::function<void(const Tensor& leaf)>;
/// Sees the gradients on both sides of a calculation, and may replace those of its inputs.
using BackwardHook = std::function<void(Tensors& input_grads, const Tensors& output_grads)>;

HookHandle register_hook(const Tensor& tensor, GradientHook hook);
HookHandle register_post_accumulate_grad_hook(const Tensor& leaf, LeafHook hook);

/// Makes backward passes fill the `.grad` of a tensor that is no leaf.
void retain_grad(const Tensor& tensor);
bool retains_grad(const Tensor& tensor);

/// Runs `forward`, and has each backward pass through its results call `hook`.
Tensors call_with_backward_hook(const Forward& forward, const Tensors& inputs, BackwardHook hook);

/// What is attached to one tensor.
struct Hooks {
  HookList<GradientHook> on_gradient;
  HookList<LeafHook> after_accumulation;
  /// The tensor, if it keeps its gradient.
  std::weak_ptr<TensorImpl> retained;

  /// Passes `gradient` through each hook in turn.
  void filter(Tensor& gradient) const;
};

/// The hooks of the tensor at the end of `edge`, made on first use.
Hooks& hooks_at(const Edge& edge);
/// Null if it has none.
std::shared_ptr<Hooks> find_hooks(const Node& node, size_t output);

}  // namespace mezzo::autograd

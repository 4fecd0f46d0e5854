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

/// Takes over the accumulation of some leaves' gradients, as DistributedDataParallel does.
class GradientSink {
 public:
  virtual ~GradientSink() = default;
  /// A backward pass starts, which may bring gradients for these of its leaves and no others.
  virtual void begin(const Tensors& reached) = 0;
  /// Gets a leaf's whole gradient as early as it exists. It may still be in 16 bits.
  virtual void add(const Tensor& leaf, Tensor gradient) = 0;
  /// The pass is over, and every `.grad` must be complete.
  virtual void finish() = 0;
};

/// For as long as `sink` lives. A leaf has at most one.
void set_gradient_sink(const Tensor& leaf, const std::shared_ptr<GradientSink>& sink);
/// Null if it has none.
std::shared_ptr<GradientSink> gradient_sink_of(const Tensor& leaf);
/// Whether any leaf may have one, which spares other programs the search.
bool gradient_sinks_are_used();

/// What is attached to one tensor.
struct Hooks {
  HookList<GradientHook> on_gradient;
  HookList<LeafHook> after_accumulation;
  /// The tensor, if it keeps its gradient.
  std::weak_ptr<TensorImpl> retained;
  std::weak_ptr<GradientSink> sink;

  /// Passes `gradient` through each hook in turn.
  void filter(Tensor& gradient) const;
};

/// The hooks of the tensor at the end of `edge`, made on first use.
Hooks& hooks_at(const Edge& edge);
/// Null if it has none.
std::shared_ptr<Hooks> find_hooks(const Node& node, size_t output);

}  // namespace mezzo::autograd

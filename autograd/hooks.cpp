#include "mezzo/autograd/hooks.h"

#include "mezzo/autograd/aliasing.h"
#include "mezzo/autograd/grad_mode.h"
#include "mezzo/autograd/higher_order.h"

namespace mezzo::autograd {
namespace {

std::atomic<bool> sinks_are_used = false;

Hooks& hooks_of(const char* op, const Tensor& tensor) {
  MEZZO_CHECK(tensor.requires_grad(), op, ": the tensor does not require grad");
  return hooks_at(edge_of(tensor));
}

/// The same values, with gradients that pass together through `backward`.
Tensors tapped(const Tensors& tensors, Backward backward) {
  if (!needs_tape(tensors)) return tensors;
  Tensors aliases(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].defined() && tensors[i].requires_grad()) aliases[i] = tensors[i].detach();
  }
  attach("backward_hook", aliases, tensors, std::move(backward), /*reusable=*/true);
  mark_user_code(aliases);
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (aliases[i].defined()) {
      mark_view(aliases[i], tensors[i]);
    } else {
      aliases[i] = tensors[i];
    }
  }
  return aliases;
}

}  // namespace

void Hooks::filter(Tensor& gradient) const {
  for (const auto& hook : on_gradient.entries()) {
    const Tensor replacement = (*hook)(gradient);
    if (!replacement.defined()) continue;
    MEZZO_CHECK(replacement.shape() == gradient.shape() &&
                    replacement.dtype() == gradient.dtype() &&
                    replacement.device() == gradient.device(),
                "register_hook: a hook was given ", describe(gradient), ", but returned ",
                describe(replacement));
    gradient =
        with_producer(replacement.detach(), is_grad_enabled() ? edge_of(replacement) : Edge());
  }
}

Hooks& hooks_at(const Edge& edge) {
  Node& node = *edge.node;
  auto& hooks = node.leaf.defined() ? history_of(node.leaf).hooks : node.outputs[edge.output].hooks;
  if (!hooks) hooks = std::make_shared<Hooks>();
  return *hooks;
}

std::shared_ptr<Hooks> find_hooks(const Node& node, size_t output) {
  return node.leaf.defined() ? history_of(node.leaf).hooks : node.outputs[output].hooks;
}

HookHandle register_hook(const Tensor& tensor, GradientHook hook) {
  return hooks_of("register_hook", tensor).on_gradient.add(std::move(hook), is_leaf(tensor));
}

HookHandle register_post_accumulate_grad_hook(const Tensor& leaf, LeafHook hook) {
  constexpr const char* kName = "register_post_accumulate_grad_hook";
  MEZZO_CHECK(is_leaf(leaf), kName, ": only a leaf tensor accumulates gradients");
  return hooks_of(kName, leaf).after_accumulation.add(std::move(hook));
}

void set_gradient_sink(const Tensor& leaf, const std::shared_ptr<GradientSink>& sink) {
  hooks_of("set_gradient_sink", leaf).sink = sink;
  sinks_are_used = true;
}

std::shared_ptr<GradientSink> gradient_sink_of(const Tensor& leaf) {
  const History* history = leaf.impl().history.get();
  return history != nullptr && history->hooks ? history->hooks->sink.lock() : nullptr;
}

bool gradient_sinks_are_used() { return sinks_are_used; }

void retain_grad(const Tensor& tensor) {
  Hooks& hooks = hooks_of("retain_grad", tensor);
  if (!is_leaf(tensor)) hooks.retained = tensor.handle();
}

bool retains_grad(const Tensor& tensor) {
  if (is_leaf(tensor)) return false;
  const Edge& producer = history_of(tensor).producer;
  const auto hooks = producer.node ? find_hooks(*producer.node, producer.output) : nullptr;
  return hooks && hooks->retained.lock() == tensor.handle();
}

Tensors call_with_backward_hook(const Forward& forward, const Tensors& inputs, BackwardHook hook) {
  const auto output_grads = std::make_shared<Tensors>();
  const auto finish = [output_grads, hook = std::move(hook), count = inputs.size()](
                          Tensors input_grads, const Needs& /*needs*/) {
    tape_backward();
    input_grads.resize(count);
    hook(input_grads, std::exchange(*output_grads, {}));
    MEZZO_CHECK(input_grads.size() == count, "a backward hook was given ", count,
                " gradients, but returned ", input_grads.size());
    return input_grads;
  };
  const auto begin = [output_grads, finish, ends_here = !needs_tape(inputs)](const Tensors& grads,
                                                                             const Needs& needs) {
    *output_grads = grads;
    if (ends_here) finish({}, needs);
    return grads;
  };
  return tapped(forward(tapped(inputs, finish)), begin);
}

}  // namespace mezzo::autograd

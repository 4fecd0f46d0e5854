#include "mezzo/autograd/hooks.h"
#include "mezzo/nn/call_scope.h"

namespace mezzo::nn {

Tensors TensorSlots::get() const {
  Tensors tensors;
  for (const Tensor* slot : slots_) tensors.push_back(*slot);
  return tensors;
}

void TensorSlots::set(const Tensors& tensors) const {
  MEZZO_CHECK(tensors.size() == slots_.size(), "a hook or an overriding forward gave ",
              tensors.size(), " tensors to C++ code that expects ", slots_.size());
  for (size_t i = 0; i < slots_.size(); ++i) *slots_[i] = tensors[i];
}

struct Module::Interception {
  HookList<PreHook> before;
  HookList<ForwardHook> after;
  HookList<BackwardHook> backward;
  Delegate delegate;
  std::optional<amp::Policy> policy;
};

Module::Interception& Module::interception() {
  if (!interception_) interception_ = std::make_shared<Interception>();
  return *interception_;
}

HookHandle Module::register_forward_pre_hook(PreHook hook) {
  return interception().before.add(std::move(hook));
}
HookHandle Module::register_forward_hook(ForwardHook hook) {
  return interception().after.add(std::move(hook));
}
HookHandle Module::register_full_backward_hook(BackwardHook hook) {
  return interception().backward.add(std::move(hook));
}

void Module::set_policy(const amp::Policy& policy) {
  interception().policy = policy;
  note_changed_hooks();
}

bool Module::is_intercepted() const { return interception_ || CallScope::paths_are_wanted(); }

void Module::set_delegate(Delegate delegate) {
  interception().delegate = std::move(delegate);
  note_changed_hooks();
}

Tensors Module::call_with_hooks(Tensors inputs, const Forward& forward) {
  static const Interception kNone;
  const Interception& hooks = interception_ ? *interception_ : kNone;
  const CallScope scope(*this, hooks.policy ? &*hooks.policy : nullptr);
  for (Tensor& input : inputs) input = scope.admit(input);
  for (const auto& hook : hooks.before.entries()) (*hook)(inputs);
  Forward call = [&](const Tensors& given) {
    // A copy, as the delegate may replace itself.
    const Delegate delegate = hooks.delegate;
    Tensors outputs = delegate ? delegate(given, forward) : forward(given);
    for (const auto& hook : hooks.after.entries()) (*hook)(given, outputs);
    return outputs;
  };
  for (const auto& hook : hooks.backward.entries()) {
    call = [call, hook](const Tensors& given) {
      return autograd::call_with_backward_hook(call, given, *hook);
    };
  }
  return call(inputs);
}

}  // namespace mezzo::nn

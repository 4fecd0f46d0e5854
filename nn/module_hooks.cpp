#include "mezzo/autograd/hooks.h"
#include "mezzo/nn/call_scope.h"
#include "mezzo/nn/module.h"

namespace mezzo::nn {
namespace {

std::optional<std::string> path_to(const void* wanted, const void* from) {
  if (wanted == from) return "";
  for (const Member& member : static_cast<const Module*>(from)->members()) {
    if (!member.child) continue;
    if (const auto rest = path_to(wanted, member.child.get())) return join_path(member.name, *rest);
  }
  return std::nullopt;
}

}  // namespace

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
  invalidate_recordings();
}

bool Module::is_plain() const { return !interception_ && (!delegate_ || delegate_->is_plain()); }

bool Module::is_intercepted() const {
  return interception_ || delegate_ || CallScope::paths_are_wanted();
}

Tensors Module::call_with_hooks(const Call& call, Tensors inputs) {
  if (delegate_ && !interception_) return delegate_->call(call, inputs);
  static const Interception kNone;
  const Interception& hooks = interception_ ? *interception_ : kNone;
  // A delegate names the call itself.
  const CallScope scope(delegate_ ? nullptr : this, &path_to,
                        hooks.policy ? &*hooks.policy : nullptr);
  for (Tensor& input : inputs) input = scope.admit(input);
  for (const auto& hook : hooks.before.entries()) (*hook)(inputs);
  autograd::Forward run = [&](const Tensors& given) {
    Tensors outputs = delegate_ ? delegate_->call(call, given) : call.forward(*this, given);
    for (const auto& hook : hooks.after.entries()) (*hook)(given, outputs);
    return outputs;
  };
  for (const auto& hook : hooks.backward.entries()) {
    run = [run, hook](const Tensors& given) {
      return autograd::call_with_backward_hook(run, given, *hook);
    };
  }
  return run(inputs);
}

}  // namespace mezzo::nn

#pragma once

#include <functional>
#include <list>
#include <string>

#include "mezzo/autograd/hook_list.h"
#include "mezzo/nn/tensor_slots.h"

namespace mezzo::amp {
class Policy;
}

namespace mezzo::nn {

class Module;

template <class T>
using Named = std::vector<std::pair<std::string, T>>;

/// A new trainable leaf that shares `data`'s memory.
Tensor Parameter(const Tensor& data, bool requires_grad = true);

/// A named thing that a module holds. Its address is stable, so a module's own code refers to the
/// slot, and sees a parameter that a user has replaced or tied.
struct Member {
  enum class Kind : uint8_t { kParameter, kBuffer, kChild };

  std::string name;
  Kind kind;
  /// Either may be empty, as a bias that is switched off is.
  Tensor tensor;
  std::shared_ptr<Module> child;
  /// Whether it belongs in the state dictionary.
  bool persistent = true;
  /// Set if C++ code refers to the slot, which then cannot be removed.
  bool pinned = false;
  /// For a child that C++ code calls: whether a replacement has the right type.
  bool (*accepts)(const Module*) = nullptr;
};

/// Runs a module's `forward` and its hooks.
template <class M, class... Arguments>
auto call(M& module, Arguments&&... arguments);

/// A submodule, as its parent holds it.
template <class M>
class Child {
 public:
  explicit Child(const Member& slot) : slot_(&slot) {}

  M* operator->() const { return static_cast<M*>(slot_->child.get()); }
  M& operator*() const { return *operator->(); }
  template <class... Arguments>
  auto operator()(Arguments&&... arguments) const {
    return call(**this, std::forward<Arguments>(arguments)...);
  }

 private:
  const Member* slot_;
};

struct LoadReport {
  std::vector<std::string> missing_keys, unexpected_keys;
};

/// A tree of parameters, buffers and submodules, with PyTorch's names and order. A subclass
/// registers its members as it declares them, and adds a `forward` of any signature:
///
///     struct Classifier : nn::Module {
///       nn::Child<nn::Linear> out = add<nn::Linear>("out", 784, 10);
///       Tensor forward(const Tensor& x) { return out(x); }
///     };
class Module {
 public:
  Module() = default;
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  virtual ~Module() = default;

  /// `data` may be undefined. A tensor that is a parameter already is tied, not copied.
  const Tensor& register_parameter(const std::string& name, const Tensor& data);
  const Tensor& register_buffer(const std::string& name, const Tensor& data,
                                bool persistent = true);
  template <class M>
  Child<M> register_module(const std::string& name, std::shared_ptr<M> child) {
    const auto accepts = [](const Module* other) {
      return dynamic_cast<const M*>(other) != nullptr;
    };
    return Child<M>(set({name, Member::Kind::kChild, {}, std::move(child), true, true, accepts}));
  }
  /// Constructs and registers a submodule.
  template <class M, class... Arguments>
  Child<M> add(const std::string& name, Arguments&&... arguments) {
    return register_module(name, std::make_shared<M>(std::forward<Arguments>(arguments)...));
  }

  /// Adds a member, or replaces the contents of the one of that name.
  const Member& set(Member member);
  void remove(const std::string& name);
  const Member* find(const std::string& name) const;
  const std::list<Member>& members() const { return members_; }

  /// A tensor that is tied appears once, under its first name.
  Named<Tensor> named_parameters(bool recurse = true, bool remove_duplicate = true) const;
  Named<Tensor> named_buffers(bool recurse = true, bool remove_duplicate = true) const;
  Tensors parameters() const;

  /// These take a dotted path, as in "encoder.layers.0".
  Module& get_submodule(const std::string& path);
  Tensor get_parameter(const std::string& path);
  /// Visits every module below this one, and then this one.
  void apply(const std::function<void(Module&)>& visit);

  /// Parameters and persistent buffers, sharing their memory; with `keep_vars`, the tensors
  /// themselves.
  Named<Tensor> state_dict(const std::string& prefix = "", bool keep_vars = false) const;
  /// Copies values in. The keys may all have, or all lack, a prefix such as "module.". Raises if
  /// none matches, even when not `strict`. If it raises, nothing has changed.
  LoadReport load_state_dict(const Named<Tensor>& state, bool strict = true);

  bool is_training() const;
  /// For this module alone.
  void set_training(bool training);
  /// For this module and all below it.
  void train(bool training = true);
  void eval() { train(false); }

  /// Converts parameters, their gradients and buffers in place, so optimizers and ties stay valid.
  void to(Device device);
  /// Leaves integer buffers as they are.
  void to(DType dtype);
  void transform(const std::function<Tensor(const Tensor&)>& convert);

  void zero_grad(bool set_to_none = true);
  void requires_grad_(bool required = true);

  // Hooks run when C++ calls the module, but not its `forward`. They see the tensors among the
  // arguments and results, and may replace those that they are given to write.
  using PreHook = std::function<void(Tensors& inputs)>;
  using ForwardHook = std::function<void(const Tensors& inputs, Tensors& outputs)>;
  using BackwardHook = std::function<void(Tensors& input_grads, const Tensors& output_grads)>;
  HookHandle register_forward_pre_hook(PreHook hook);
  HookHandle register_forward_hook(ForwardHook hook);
  HookHandle register_full_backward_hook(BackwardHook hook);

  /// The module runs under `policy` whenever it is called, whatever region is open around it.
  void set_policy(const amp::Policy& policy);

  using Forward = std::function<Tensors(const Tensors& inputs)>;
  using Delegate = std::function<Tensors(const Tensors& inputs, const Forward& forward)>;
  /// Lets another language stand in for `forward`, with hooks or an override of its own.
  void set_delegate(Delegate delegate);

 private:
  template <class M, class... Arguments>
  friend auto call(M& module, Arguments&&... arguments);
  struct Interception;
  Interception& interception();
  /// Whether a call needs more than `forward`.
  bool is_intercepted() const;
  Tensors call_with_hooks(Tensors inputs, const Forward& forward);

  using Visit = std::function<void(const std::string& name, const Member& member)>;
  /// Parameters, then buffers, then each child's.
  void each_tensor(const std::string& prefix, bool recurse, const Visit& visit) const;
  Named<Tensor> named(Member::Kind kind, bool recurse, bool remove_duplicate) const;

  std::list<Member> members_;
  /// Shared with the recordings that depend on it.
  std::shared_ptr<bool> training_ = std::make_shared<bool>(true);
  /// Null until a hook is added.
  std::shared_ptr<Interception> interception_;
};

template <class M, class... Arguments>
auto call(M& module, Arguments&&... arguments) {
  Module& base = module;
  const auto forward = [&](auto&&... given) {
    return module.forward(std::forward<decltype(given)>(given)...);
  };
  if (!base.is_intercepted()) return forward(std::forward<Arguments>(arguments)...);

  std::tuple<TensorSlots::Own<Arguments>...> own(arguments...);
  using Result = decltype(forward(arguments...));
  std::conditional_t<std::is_void_v<Result>, std::tuple<>, Result> result{};
  const TensorSlots inputs(own), outputs(result);
  outputs.set(base.call_with_hooks(inputs.get(), [&](const Tensors& given) {
    inputs.set(given);
    if constexpr (std::is_void_v<Result>) {
      std::apply(forward, own);
    } else {
      result = std::apply(forward, own);
    }
    return outputs.get();
  }));
  return static_cast<Result>(result);
}

}  // namespace mezzo::nn

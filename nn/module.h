#pragma once

#include <functional>
#include <list>
#include <string>

#include "mezzo/autograd/hook_list.h"
#include "mezzo/nn/delegate.h"
#include "mezzo/nn/recipe.h"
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
  /// For a child: whether a replacement has the right type.
  bool (*accepts)(const Module*) = nullptr;
};

template <class M>
bool is_a(const Module* module) {
  return dynamic_cast<const M*>(module) != nullptr;
}

/// Runs a module's `forward` and its hooks.
template <class M, class... Arguments>
auto call(M& module, Arguments&&... arguments);

/// A submodule, as its parent holds it.
template <class M>
class Child {
 public:
  /// Null, until it is assigned what `add` or `register_module` returns.
  Child(std::nullptr_t /*none*/ = nullptr) {}
  explicit Child(const Member& slot) : slot_(&slot) {}

  explicit operator bool() const { return slot_ != nullptr; }
  M* operator->() const {
    MEZZO_CHECK(slot_,
                "a submodule is used before it is assigned the result of add or register_module");
    return static_cast<M*>(slot_->child.get());
  }
  /// For registering it with a second parent.
  std::shared_ptr<M> ptr() const { return {slot_ ? slot_->child : nullptr, operator->()}; }
  M& operator*() const { return *operator->(); }
  template <class... Arguments>
  auto operator()(Arguments&&... arguments) const {
    return call(**this, std::forward<Arguments>(arguments)...);
  }

 private:
  const Member* slot_ = nullptr;
};

/// As `std::make_shared`, for a module that `clone` can then construct again.
template <class M, class... Arguments>
std::shared_ptr<M> make(Arguments&&... arguments);
template <class M>
std::shared_ptr<M> make(const OptionsOf<M>& options) {
  return nn::make<M, const OptionsOf<M>&>(options);
}
template <class M, std::integral Number>
  requires std::constructible_from<M, std::initializer_list<Number>>
std::shared_ptr<M> make(std::initializer_list<Number> sizes) {
  return std::make_shared<M>(sizes);
}

/// A shared pointer to a temporary module, or the one that it is given.
template <std::derived_from<Module> M>
std::shared_ptr<M> share(M&& module);
template <class M>
std::shared_ptr<M> share(std::shared_ptr<M> module);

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
  /// The members keep their addresses, so a subclass's references to them stay valid.
  Module(Module&& other) noexcept;
  Module& operator=(const Module&) = delete;
  virtual ~Module() = default;

  /// `data` may be undefined. A tensor that is a parameter already is tied, not copied.
  const Tensor& register_parameter(const std::string& name, const Tensor& data,
                                   bool requires_grad = true);
  const Tensor& register_buffer(const std::string& name, const Tensor& data,
                                bool persistent = true);
  /// Raises if the name is taken.
  template <class M>
  Child<M> register_module(const std::string& name, std::shared_ptr<M> child) {
    return Child<M>(
        insert({name, Member::Kind::kChild, {}, share(std::move(child)), true, &is_a<M>}));
  }
  /// Takes a temporary, as in `register_module("out", nn::Linear(784, 10))`.
  template <std::derived_from<Module> M>
  Child<M> register_module(const std::string& name, M&& child) {
    return register_module(name, share(std::forward<M>(child)));
  }
  /// Constructs and registers a submodule. Its options may be given in braces.
  template <class M, class... Arguments>
  Child<M> add(const std::string& name, Arguments&&... arguments) {
    return register_module(name, make<M>(std::forward<Arguments>(arguments)...));
  }
  template <class M>
  Child<M> add(const std::string& name, const OptionsOf<M>& options) {
    return register_module(name, make<M>(options));
  }
  template <class M, std::integral Number>
    requires std::constructible_from<M, std::initializer_list<Number>>
  Child<M> add(const std::string& name, std::initializer_list<Number> sizes) {
    return register_module(name, std::make_shared<M>(sizes));
  }

  /// The new child must have the type under which the old one was registered.
  void replace_module(const std::string& name, std::shared_ptr<Module> child);
  const Member* find(const std::string& name) const;
  const std::list<Member>& members() const { return members_; }

  /// A tensor that is tied appears once, under its first name.
  Named<Tensor> named_parameters(bool recurse = true, bool remove_duplicate = true) const;
  Named<Tensor> named_buffers(bool recurse = true, bool remove_duplicate = true) const;
  Tensors parameters(bool recurse = true) const;
  Tensors buffers(bool recurse = true) const;
  Named<Module*> named_children() const;
  std::vector<Module*> children() const;
  /// This module, under the name "", and then all below it, each once.
  Named<Module*> named_modules(bool include_self = true) const;
  std::vector<Module*> modules(bool include_self = true) const;
  /// Null unless the module is an `M`.
  template <class M>
  M* as() {
    return dynamic_cast<M*>(this);
  }
  template <class M>
  const M* as() const {
    return dynamic_cast<const M*>(this);
  }

  /// That of its class.
  std::string name() const;
  /// What is printed in brackets after the name.
  virtual std::string extra_repr() const;
  /// Dotted, from the outermost module, through each one's first parent.
  std::string path() const;
  /// Says in `error` that it arose in this module, unless it names one already.
  void add_path_to(Error& error) const;

  /// Whether any layer here takes statistics over the batches of all its peers, in both passes.
  virtual bool shares_statistics() const;

  /// These take a dotted path, as in "encoder.layers.0".
  Module& get_submodule(const std::string& path);
  Tensor get_parameter(const std::string& path);
  /// Visits every module below this one, and then this one.
  void apply(const std::function<void(Module&)>& visit);

  /// Parameters and persistent buffers, sharing their memory; with `keep_vars`, the tensors
  /// themselves.
  Named<Tensor> state_dict(const std::string& prefix = "", bool keep_vars = false) const;
  /// Copies values in. The keys may all have, or all lack, a wrapper's prefix "module.". If it
  /// raises, nothing has changed.
  LoadReport load_state_dict(const Named<Tensor>& state, bool strict = true);

  bool is_training() const;
  /// For this module alone.
  void set_training(bool training);
  /// For this module and all below it.
  void train(bool training = true);
  void eval() { train(false); }

  /// Converts parameters, their gradients and buffers in place, so optimizers and ties stay valid.
  void to(Device device);
  void to(Device device, DType dtype);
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

  /// Whether a call would do no more than `forward`. If so, a parent may use the module's
  /// parameters in place of calling it.
  bool is_plain() const;

  Delegate* delegate() const { return delegate_.get(); }
  void set_delegate(std::unique_ptr<Delegate> delegate) { delegate_ = std::move(delegate); }

 protected:
  using Visit = std::function<void(const std::string& name, const Member& member)>;
  /// Parameters, then buffers, then each child's.
  virtual void each_tensor(const std::string& prefix, bool recurse, const Visit& visit) const;

 private:
  friend class Cloning;
  friend class Delegate;
  template <class M, class... Arguments>
  friend std::shared_ptr<M> make(Arguments&&... arguments);
  template <class M>
  friend std::shared_ptr<M> share(std::shared_ptr<M> module);
  template <class M, class... Arguments>
  friend auto call(M& module, Arguments&&... arguments);
  struct Interception;
  Interception& interception();
  /// Whether a call needs more than `forward`.
  bool is_intercepted() const;
  Tensors call_with_hooks(const Call& call, Tensors inputs);

  const Member& insert(Member member);
  /// Adds a parameter or a buffer, or replaces the one of that name.
  const Tensor& set_tensor(Member member);
  Named<Tensor> named(Member::Kind kind, bool recurse, bool remove_duplicate) const;

  std::list<Member> members_;
  /// Shared with the recordings that depend on it.
  std::shared_ptr<bool> training_ = std::make_shared<bool>(true);
  /// Null until a hook is added.
  std::shared_ptr<Interception> interception_;
  std::unique_ptr<Delegate> delegate_;
  Recipe recipe_;
  /// A child may outlive its parent, so it knows the parent's address only weakly.
  std::shared_ptr<const Module*> address_ = std::make_shared<const Module*>(this);
  std::weak_ptr<const Module*> parent_;
};

/// The tree of modules, with the options of each.
std::ostream& operator<<(std::ostream& out, const Module& module);
template <class M>
std::ostream& operator<<(std::ostream& out, const Child<M>& child) {
  return out << *child;
}

template <class M, class... Arguments>
std::shared_ptr<M> make(Arguments&&... arguments) {
  Recipe recipe;
  if constexpr (!MadeOfOptions<M> && (PlainArgument<std::decay_t<Arguments>> && ...) &&
                std::constructible_from<M, const std::decay_t<Arguments>&...>) {
    recipe.make = [arguments...](const Module& /*original*/) -> std::shared_ptr<Module> {
      return std::make_shared<M>(arguments...);
    };
  }
  auto made = std::make_shared<M>(std::forward<Arguments>(arguments)...);
  static_cast<Module&>(*made).recipe_ = std::move(recipe);
  return share(std::move(made));
}

template <std::derived_from<Module> M>
std::shared_ptr<M> share(M&& module) {
  return share(std::make_shared<M>(std::forward<M>(module)));
}

template <class M>
std::shared_ptr<M> share(std::shared_ptr<M> module) {
  Module* base = module.get();
  if (base != nullptr && !base->recipe_.make && typeid(*base) == typeid(M))
    base->recipe_ = recipe_for<M>();
  return module;
}

template <class M, class... Arguments>
auto call(M& module, Arguments&&... arguments) try {
  Module& base = module;
  if (!base.is_intercepted()) return module.forward(std::forward<Arguments>(arguments)...);

  std::tuple<TensorSlots::Own<Arguments>...> own(arguments...);
  using Result = decltype(module.forward(arguments...));
  std::conditional_t<std::is_void_v<Result>, std::tuple<>, Result> result{};
  const TensorSlots inputs(own), outputs(result);
  const auto forward = [&](Module& target, const Tensors& given) {
    const auto run = [&](auto&... parts) { return dynamic_cast<M&>(target).forward(parts...); };
    inputs.set(given);
    if constexpr (std::is_void_v<Result>) {
      std::apply(run, own);
    } else {
      result = std::apply(run, own);
    }
    return outputs.get();
  };
  const bool is_all_tensors = inputs.is_all_tensors() && outputs.is_all_tensors();
  outputs.set(
      base.call_with_hooks({&is_a<M>, forward, outputs.size(), is_all_tensors}, inputs.get()));
  return static_cast<Result>(result);
} catch (Error& error) {
  static_cast<const Module&>(module).add_path_to(error);
  throw;
}

}  // namespace mezzo::nn

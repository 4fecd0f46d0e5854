#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <string>

/// How to construct a module again, which is how `clone` copies it: a copy constructor would leave
/// the copy's references on the original's members.
namespace mezzo::nn {

class Module;

struct Recipe {
  /// Empty if there is no known way.
  std::function<std::shared_ptr<Module>(const Module& original)> make;
  /// Null for a module without an `options` struct that can be assigned.
  void (*copy_options)(Module& copy, const Module& original) = nullptr;
};

/// The struct that braces stand for among a module's arguments.
template <class M>
struct OptionsType {};
template <class M>
  requires requires { M::options; }
struct OptionsType<M> : std::remove_const<decltype(M::options)> {};
template <class M>
using OptionsOf = typename OptionsType<M>::type;

template <class M>
concept MadeOfOptions = requires(const M& module) { M(module.options); };

struct AnyArgument {
  template <class T>
    requires(!std::derived_from<T, Module>)
  operator T() const;
};
/// A default constructor is not enough, as it may be one whose arguments have defaults.
template <class M>
concept MadeOfNothing = std::constructible_from<M> && !std::constructible_from<M, AnyArgument> &&
                        !std::constructible_from<M, AnyArgument, AnyArgument>;

/// Whether a copy of this argument can be kept without keeping anything else alive.
template <class T>
concept PlainArgument =
    std::same_as<T, std::string> || (std::is_trivially_copyable_v<T> && std::copyable<T> &&
                                     !std::is_pointer_v<T> && !std::same_as<T, std::string_view>);

template <class M>
Recipe recipe_for() {
  Recipe recipe;
  if constexpr (MadeOfOptions<M>) {
    recipe.make = [](const Module& original) -> std::shared_ptr<Module> {
      return std::make_shared<M>(dynamic_cast<const M&>(original).options);
    };
    if constexpr (requires(M& copy, const M& original) { copy.options = original.options; }) {
      recipe.copy_options = [](Module& copy, const Module& original) {
        dynamic_cast<M&>(copy).options = dynamic_cast<const M&>(original).options;
      };
    }
  } else if constexpr (MadeOfNothing<M>) {
    recipe.make = [](const Module& /*original*/) -> std::shared_ptr<Module> {
      return std::make_shared<M>();
    };
  }
  return recipe;
}

}  // namespace mezzo::nn

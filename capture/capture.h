#pragma once

#include <tuple>

#include "mezzo/capture/auto_capture.h"
#include "mezzo/capture/step_cache.h"

namespace mezzo {

/// A function whose device work is recorded and then replayed; see `capture`.
template <class Function>
class Captured {
 public:
  Captured(Function function, CaptureOptions options)
      : function_(std::move(function)), cache_(std::make_shared<StepCache>(std::move(options))) {}

  template <class... Arguments>
  auto operator()(const Arguments&... arguments) const {
    using Result = std::invoke_result_t<const Function&, const Arguments&...>;
    Tensors inputs;
    std::string settings;
    (collect(arguments, inputs, settings), ...);
    [[maybe_unused]] StepResult result = cache_->call(inputs, settings, [&] {
      StepResult returned;
      if constexpr (std::is_void_v<Result>) {
        function_(arguments...);
      } else {
        put(function_(arguments...), returned);
      }
      return returned;
    });
    if constexpr (!std::is_void_v<Result>) {
      auto next = std::as_const(result.tensors).begin();
      auto value = std::any_cast<std::decay_t<Result>>(result.structure);
      for_each_tensor(value, [&](Tensor& x) { x = *next++; });
      return value;
    }
  }

  CaptureStats stats() const { return cache_->stats(); }
  std::string explain() const { return cache_->explain(); }

 private:
  template <class T>
  static constexpr bool kIsPlain = std::is_arithmetic_v<T> || std::is_enum_v<T>;

  /// Calls `visit` on each tensor in `value`, and `on_plain` on each number and size.
  template <class T, class Visit, class OnPlain>
  static void walk(T& value, const Visit& visit, const OnPlain& on_plain) {
    using Bare = std::remove_const_t<T>;
    if constexpr (std::is_same_v<Bare, Tensor>) {
      visit(value);
    } else if constexpr (kIsPlain<Bare>) {
      on_plain(value);
    } else if constexpr (requires { std::tuple_size<Bare>::value; }) {
      std::apply([&](auto&... parts) { (walk(parts, visit, on_plain), ...); }, value);
    } else {
      static_assert(
          requires { std::size(value); },
          "a captured step takes and returns tensors, numbers and enumerators, and "
          "vectors, pairs and tuples of them");
      on_plain(std::size(value));
      for (auto& part : value) walk(part, visit, on_plain);
    }
  }

  template <class T, class Visit>
  static void for_each_tensor(T& value, const Visit& visit) {
    walk(value, visit, [](auto /*plain*/) {});
  }

  template <class T>
  static void collect(const T& argument, Tensors& inputs, std::string& settings) {
    const auto add_plain = [&](auto plain) {
      settings.append(reinterpret_cast<const char*>(&plain), sizeof(plain));
    };
    const auto add_tensor = [&](const Tensor& x) {
      add_plain(x.defined());
      if (x.defined()) inputs.push_back(x);
    };
    walk(argument, add_tensor, add_plain);
  }

  /// Moves the tensors out of `value`, whose remains are then the structure.
  template <class T>
  static void put(T value, StepResult& result) {
    for_each_tensor(value, [&](Tensor& x) { result.tensors.push_back(std::exchange(x, {})); });
    result.structure = std::move(value);
  }

  Function function_;
  std::shared_ptr<StepCache> cache_;
};

/// Wraps a step, such as a whole step of training. Its code runs on every call, but its device work
/// is queued, and from the second or third call on runs fused: as one CUDA graph on a GPU.
/// Arguments and results are tensors, numbers and enumerators, and vectors, pairs and tuples of
/// them.
template <class Function>
Captured<Function> capture(Function step, CaptureOptions options = {}) {
  return Captured<Function>(std::move(step), std::move(options));
}

}  // namespace mezzo

#pragma once

#include <tuple>

#include "mezzo/capture/step_cache.h"

namespace mezzo {

/// A function that is recorded and then replayed; see `capture`.
template <class Function>
class Captured {
 public:
  explicit Captured(Function function) : function_(std::move(function)) {}

  template <class... Arguments>
  auto operator()(const Arguments&... arguments) const {
    using Result = std::invoke_result_t<const Function&, const Arguments&...>;
    Tensors inputs;
    std::string settings;
    (collect(arguments, inputs, settings), ...);
    const auto body = [&](const Tensors& slots) {
      [[maybe_unused]] auto next = slots.begin();
      const std::tuple<Arguments...> passed{substitute(arguments, next)...};
      if constexpr (std::is_void_v<Result>) {
        std::apply(function_, passed);
        return StepResult{};
      } else {
        return StepResult{Tensors{std::apply(function_, passed)}};
      }
    };
    [[maybe_unused]] StepResult result = cache_->call(inputs, settings, body);
    if constexpr (std::is_same_v<Result, Tensor>) {
      return result.tensors[0];
    } else if constexpr (!std::is_void_v<Result>) {
      return result.tensors;
    }
  }

  const CaptureStats& stats() const { return cache_->stats(); }
  std::string explain() const { return cache_->explain(); }

 private:
  template <class T>
  static void collect(const T& argument, Tensors& inputs, std::string& settings) {
    if constexpr (std::is_same_v<T, Tensor>) {
      inputs.push_back(argument);
    } else {
      static_assert(std::is_arithmetic_v<T> || std::is_enum_v<T>,
                    "a captured step takes tensors, numbers and enumerators");
      settings.append(reinterpret_cast<const char*>(&argument), sizeof(T));
    }
  }

  template <class T>
  static T substitute(const T& argument, Tensors::const_iterator& next_slot) {
    if constexpr (std::is_same_v<T, Tensor>) {
      return *next_slot++;
    } else {
      return argument;
    }
  }

  Function function_;
  std::shared_ptr<StepCache> cache_ = std::make_shared<StepCache>();
};

/// Wraps a whole training step, which returns a Tensor, Tensors or nothing. After a few ordinary
/// calls it is replayed without running its code: as one CUDA graph on a GPU. docs/capture.md
/// says what a replay follows and what it cannot.
template <class Function>
Captured<Function> capture(Function step) {
  return Captured<Function>(std::move(step));
}

}  // namespace mezzo

#pragma once

#include <tuple>

#include "mezzo/core/tensor.h"

namespace mezzo::nn {

template <class T>
concept HasTensors = requires(T value) { value.tensors(); };

template <class T>
concept TwoTensors = std::is_aggregate_v<T> && sizeof(T) == 2 * sizeof(Tensor) &&
                     requires { T{Tensor(), Tensor()}; };

/// The tensors inside a value of any type, which lets hooks serve every signature of `forward`.
class TensorSlots {
 public:
  /// How to hold an argument so that replacing its tensors leaves the caller's alone.
  template <class T, class Plain = std::decay_t<T>>
  using Own =
      std::conditional_t<std::is_same_v<Plain, Tensor> || HasTensors<Plain> || TwoTensors<Plain>,
                         Plain, T&>;

  /// Looks into pairs, tuples, structs of two tensors, and structs whose `tensors()` returns a
  /// tuple of references.
  template <class T>
  explicit TensorSlots(T& value) {
    find(value);
  }

  size_t size() const { return slots_.size(); }
  /// Whether the value holds nothing else.
  bool is_all_tensors() const { return is_all_tensors_; }
  Tensors get() const;
  /// Raises unless there is one for each slot.
  void set(const Tensors& tensors) const;

 private:
  template <class T>
  void find(T& value) {
    if constexpr (std::is_same_v<T, Tensor>) {
      slots_.push_back(&value);
    } else if constexpr (HasTensors<T>) {
      auto parts = value.tensors();
      const size_t before = size();
      find(parts);
      if (sizeof(T) != (size() - before) * sizeof(Tensor)) is_all_tensors_ = false;
    } else if constexpr (TwoTensors<T>) {
      auto& [first, second] = value;
      find(first);
      find(second);
    } else if constexpr (requires { std::tuple_size<T>::value; }) {
      std::apply([this](auto&... parts) { (this->find(parts), ...); }, value);
    } else {
      is_all_tensors_ = false;
    }
  }

  std::vector<Tensor*> slots_;
  bool is_all_tensors_ = true;
};

}  // namespace mezzo::nn

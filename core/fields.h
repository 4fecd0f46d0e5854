#pragma once

#include "mezzo/core/formula.h"

namespace mezzo {

/// Walks the fields of a primitive. Dispatch learns from it which tensors are written, and a
/// recording which memory to plan and whether two steps are the same, so no field may be left out.
/// A visitor may replace a tensor, so each is walked once, and no setting is taken from one.
class Fields {
 public:
  enum class Access : uint8_t { kRead, kWrite, kUpdate };

  virtual ~Fields() = default;

  /// Each argument is a Tensor, which may be undefined, a vector of them, or a Formula.
  template <class... Values>
  void read(Values&... values) {
    (walk(values, Access::kRead), ...);
  }
  template <class... Values>
  void write(Values&... values) {
    (walk(values, Access::kWrite), ...);
  }
  /// Written, with the old contents used or partly kept.
  template <class... Values>
  void update(Values&... values) {
    (walk(values, Access::kUpdate), ...);
  }
  /// Each argument is a number, an enumerator, a pointer to a constant or a Shape.
  template <class... Values>
  void settings(const Values&... values) {
    (walk_setting(values), ...);
  }
  /// A string literal that starts the message of an error which the primitive may raise.
  void blame(const char*& text) { on_blame(text); }

 protected:
  virtual void on_tensor(Tensor& tensor, Access access) = 0;
  virtual void on_setting(int64_t /*bits*/) {}
  /// A host number in a formula, for which a tensor of one element could stand.
  virtual void on_number(Operand& number) { settings(number.scalar.dtype(), number.scalar.bits()); }
  virtual void on_blame(const char*& text) { settings(text); }

 private:
  void walk(Tensor& tensor, Access access) {
    on_setting(static_cast<int64_t>(tensor.defined()));
    if (tensor.defined()) on_tensor(tensor, access);
  }
  void walk(Tensors& tensors, Access access) {
    for (Tensor& tensor : tensors) walk(tensor, access);
  }
  void walk(Formula& formula, Access access) {
    settings(formula.program, formula.compute);
    for (Operand& operand : formula.operands) {
      settings(operand.kind);
      if (operand.kind == Operand::Kind::kScalar) {
        on_number(operand);
        continue;
      }
      if (!operand.is_tensor()) settings(operand.scalar.bits());
      walk(operand.tensor, access);
    }
  }

  template <class T>
  void walk_setting(const T& value) {
    if constexpr (std::is_same_v<T, Shape>) {
      on_setting(value.size());
      for (int64_t entry : value) on_setting(entry);
    } else if constexpr (std::is_pointer_v<T> || std::is_same_v<T, double>) {
      on_setting(std::bit_cast<int64_t>(value));
    } else {
      on_setting(static_cast<int64_t>(value));
    }
  }
};

namespace prim {

/// Lists the primitives of one header.
template <class... Members>
struct Family {};

}  // namespace prim
}  // namespace mezzo

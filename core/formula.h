#pragma once

#include <vector>

#include "mezzo/core/expr.h"
#include "mezzo/core/tensor.h"

namespace mezzo {

/// What an input of an expression reads, for each element of the shape that is looped over.
struct Operand {
  enum class Kind : uint8_t {
    /// A tensor, broadcast.
    kTensor,
    /// A host number. It is a kernel argument, so a new value compiles nothing.
    kScalar,
    /// The element's coordinate along the dimension in `scalar`.
    kCoordinate,
    /// Philox noise, from the key in `tensor` and the draw in `scalar`: a float in [0, 1), or 32
    /// random bits. It depends on the element's row-major position, not on layout or backend.
    kRandom
  };

  Operand() = default;
  Operand(Tensor tensor) : kind(Kind::kTensor), tensor(std::move(tensor)) {}
  Operand(Scalar scalar) : scalar(scalar) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  Operand(T value) : scalar(value) {}
  Operand(Kind kind, Tensor tensor, Scalar scalar)
      : kind(kind), tensor(std::move(tensor)), scalar(scalar) {}

  static Operand coordinate(int dim) { return {Kind::kCoordinate, {}, dim}; }
  /// `tensor` if it is defined, which suits optional arguments such as a bias.
  static Operand optional(const Tensor& tensor, Scalar fallback) {
    return tensor.defined() ? Operand(tensor) : Operand(fallback);
  }

  bool is_tensor() const { return kind == Kind::kTensor; }

  Kind kind = Kind::kScalar;
  Tensor tensor;
  Scalar scalar;
};

using Operands = std::vector<Operand>;

/// A program applied to operands, which are converted to `compute` as they are loaded.
struct Formula {
  const Program* program = nullptr;
  DType compute = kFloat32;
  Operands operands;

  /// The broadcast shape of the tensor operands.
  Shape shape() const;
};

/// PyTorch's type promotion: within a category, tensors outrank scalar tensors, which outrank
/// numbers. With `weak_gains`, a parameter of one element ranks as a scalar tensor.
DType result_type(std::span<const Operand> operands, bool weak_gains = false);

/// Binds a lambda over Expr to operands. It computes in the type that they promote to.
template <class Function, class... Inputs>
Formula formula(const Function& function, Inputs&&... inputs) {
  Operands operands;
  operands.reserve(sizeof...(inputs));
  (operands.emplace_back(std::forward<Inputs>(inputs)), ...);
  const DType compute = compute_type(result_type(operands));
  return {&program_of(function), compute, std::move(operands)};
}

/// The formula whose value is `operand` itself.
Formula value_of(Operand operand);

}  // namespace mezzo

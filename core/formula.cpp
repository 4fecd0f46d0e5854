#include "mezzo/core/formula.h"

namespace mezzo {

Shape Formula::shape() const {
  Shape shape;
  for (const Operand& operand : operands) {
    if (operand.is_tensor()) shape = broadcast_shapes("map", shape, operand.tensor.shape());
  }
  return shape;
}

DType result_type(std::span<const Operand> operands, bool weak_gains) {
  enum Rank : uint8_t { kTensor, kScalarTensor, kNumber };
  std::array<std::optional<DType>, 3> ranks;
  const auto include = [&](Rank rank, DType dtype) {
    ranks[rank] = promote_types(ranks[rank].value_or(dtype), dtype);
  };
  for (const Operand& operand : operands) {
    if (operand.is_tensor()) {
      const Tensor& tensor = operand.tensor;
      const bool weak =
          tensor.dim() == 0 || (weak_gains && tensor.impl().is_parameter && tensor.numel() == 1);
      include(weak ? kScalarTensor : kTensor, tensor.dtype());
    } else {
      include(kNumber, operand.kind == Operand::Kind::kRandom ? kFloat32 : operand.scalar.dtype());
    }
  }
  std::optional<DType> result;
  for (const std::optional<DType>& dtype : ranks) {
    if (dtype && (!result || category(*dtype) > category(*result))) result = dtype;
  }
  return result.value_or(kFloat32);
}

Formula value_of(Operand operand) {
  // A number keeps all its digits until it is stored.
  const bool real_number = !operand.is_tensor() && is_floating(operand.scalar.dtype());
  const DType compute = real_number ? kFloat64 : compute_type(result_type({&operand, 1}));
  return {&Program::identity(), compute, {std::move(operand)}};
}

}  // namespace mezzo

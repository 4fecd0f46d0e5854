#include "mezzo/cuda/jit/loop_arguments.h"

#include <limits>

namespace mezzo::cuda {
namespace {

void add_divisor(Arguments& arguments, int64_t size) {
  const auto divisor = static_cast<uint64_t>(std::clamp<int64_t>(size, 1, int64_t{1} << 31));
  const uint64_t shift = std::bit_width(divisor - 1);
  const uint64_t multiplier = (((uint64_t{1} << shift) - divisor) << 32U) / divisor + 1;
  arguments.add(size, multiplier | (shift << 32U));
}

int64_t scalar_bits(Scalar scalar, DType compute) {
  if (compute == kFloat32) return std::bit_cast<uint32_t>(scalar.to<float>());
  return compute == kFloat64 ? std::bit_cast<int64_t>(scalar.to<double>()) : scalar.to<int64_t>();
}

}  // namespace

bool needs_wide_index(const Loop& loop) {
  constexpr int64_t kLanesPastTheEnd = 16;
  return loop.largest_offset() > std::numeric_limits<int32_t>::max() - kLanesPastTheEnd;
}

int64_t count_chunks(const Shape& shape, int lanes) {
  return shape.with(shape.size() - 1, ceil_div(shape.back(), lanes)).numel();
}

void add_sizes(Arguments& arguments, const Loop& loop, int lanes) {
  arguments.add(loop.shape.back());
  for (int d = 0; d < loop.rank(); ++d) {
    add_divisor(arguments, d + 1 < loop.rank() ? loop.shape[d] : ceil_div(loop.shape[d], lanes));
  }
}

void add_slot(Arguments& arguments, const Operand& operand, const Shape& strides, DType compute) {
  if (operand.kind == Operand::Kind::kScalar) {
    arguments.add(scalar_bits(operand.scalar, compute), 0);
  } else {
    arguments.add(operand.tensor, operand.scalar.bits());
  }
  for (int64_t stride : strides) arguments.add(stride);
}

}  // namespace mezzo::cuda

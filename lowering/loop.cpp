#include "mezzo/lowering/loop.h"

#include <limits>
#include <numeric>

#include "mezzo/core/views.h"

namespace mezzo {
namespace {

Shape operand_strides(const Operand& operand, const Shape& shape) {
  switch (operand.kind) {
    case Operand::Kind::kTensor:
      return views::broadcast_strides(operand.tensor.layout(), shape);
    case Operand::Kind::kCoordinate:
      return Shape::filled(shape.size(), 0).with(operand.scalar.to<int64_t>(), 1);
    case Operand::Kind::kRandom:
      return contiguous_strides(shape);
    default:
      return Shape::filled(shape.size(), 0);
  }
}

/// Most maps are over numbers and contiguous tensors of one shape, and need no planning.
std::optional<Loop> flat_loop(const Shape& shape, const prim::Map& map) {
  const auto is_flat = [&](const Tensor& x) { return x.shape() == shape && x.is_contiguous(); };
  if (!std::all_of(map.outputs.begin(), map.outputs.end(), is_flat)) return std::nullopt;
  const Operands& operands = map.formula.operands;
  Loop loop{{shape.numel()}, std::vector<Shape>(operands.size() + map.outputs.size(), {1})};
  for (size_t slot = 0; slot < operands.size(); ++slot) {
    const Operand& operand = operands[slot];
    if (operand.kind == Operand::Kind::kScalar ||
        (operand.is_tensor() && operand.tensor.numel() == 1)) {
      loop.strides[slot][0] = 0;
    } else if (operand.is_tensor() ? !is_flat(operand.tensor)
                                   : operand.kind != Operand::Kind::kRandom) {
      return std::nullopt;
    }
  }
  return loop;
}

Shape all_dims(const Shape& shape) {
  Shape dims = shape;
  std::iota(dims.begin(), dims.end(), 0);
  return dims;
}

/// Whether dimension `a` should be looped outside `b`; nothing if no slot moves along both.
std::optional<bool> is_outside(const Loop& loop, int64_t a, int64_t b, size_t leader) {
  for (size_t i = 0; i < loop.strides.size(); ++i) {
    const Shape& strides = loop.strides[(leader + i) % loop.strides.size()];
    const int64_t along_a = std::abs(strides[a]), along_b = std::abs(strides[b]);
    if (along_a != 0 && along_b != 0 && along_a != along_b) return along_a > along_b;
  }
  return std::nullopt;
}

/// The smallest step that a tensor operand takes in the innermost dimension, and then to break a
/// tie the last one's step. That is the tensor, if any, which a reduction stores on its way.
std::pair<int64_t, int64_t> finest_step(const Loop& loop, const Formula& formula,
                                        const Shape& shape) {
  int64_t finest = std::numeric_limits<int64_t>::max(), last = finest;
  for (size_t slot = 0; slot < formula.operands.size(); ++slot) {
    const Operand& operand = formula.operands[slot];
    const int64_t step = std::abs(loop.strides[slot].back());
    const bool full = operand.is_tensor() && operand.tensor.numel() == shape.numel();
    if (!full || step == 0) continue;
    finest = std::min(finest, step);
    last = step;
  }
  return {finest, last};
}

}  // namespace

int64_t Loop::largest_offset() const {
  int64_t largest = shape.numel();
  for (const Shape& slot : strides) largest = std::max(largest, Layout{shape, slot}.span());
  return largest;
}

Loop plain_loop(const Shape& shape, const Formula& formula, const Tensors& outputs) {
  Loop loop{shape, {}};
  loop.strides.reserve(formula.operands.size() + outputs.size());
  for (const Operand& operand : formula.operands) {
    loop.strides.push_back(operand_strides(operand, shape));
  }
  for (const Tensor& output : outputs) {
    loop.strides.push_back(views::broadcast_strides(output.layout(), shape));
  }
  return loop;
}

Loop simplify(const Loop& loop, const Shape& dims, size_t leader) {
  Shape order;
  for (int64_t dim : dims) {
    if (loop.shape[dim] == 1) continue;
    int place = order.size();
    for (int i = order.size() - 1; i >= 0; --i) {
      const std::optional<bool> outside = is_outside(loop, dim, order[i], leader);
      if (outside == false) break;
      if (outside == true) place = i;
    }
    order.insert(place, dim);
  }

  const size_t slots = loop.strides.size();
  Loop merged{{}, std::vector<Shape>(slots)};
  for (int64_t dim : order) {
    bool joins = merged.rank() > 0;
    for (size_t slot = 0; joins && slot < slots; ++slot) {
      joins = merged.strides[slot].back() == loop.strides[slot][dim] * loop.shape[dim];
    }
    if (!joins) merged.shape.push_back(1);
    merged.shape.back() *= loop.shape[dim];
    for (size_t slot = 0; slot < slots; ++slot) {
      if (!joins) merged.strides[slot].push_back(0);
      merged.strides[slot].back() = loop.strides[slot][dim];
    }
  }
  if (merged.rank() == 0) {
    merged.shape.push_back(1);
    for (Shape& strides : merged.strides) strides.push_back(0);
  }
  return merged;
}

Loop plan_loop(const prim::Map& map) {
  const Shape shape = map.outputs.empty() ? map.formula.shape() : map.outputs[0].shape();
  if (std::optional<Loop> flat = flat_loop(shape, map)) return std::move(*flat);
  return simplify(plain_loop(shape, map.formula, map.outputs), all_dims(shape),
                  map.formula.operands.size());
}

Loop plan_loop(const Tensor& indexed, const prim::Lookup& lookup, const Tensor& other) {
  const Shape& shape = lookup.index.shape();
  const Loop loop{shape,
                  {indexed.strides().with(lookup.dim, 0), lookup.index.strides(), other.strides()}};
  return simplify(loop, all_dims(shape), 2);
}

ReduceLoop plan_loop(const prim::Reduce& reduce) {
  Shape kept, reduced;
  for (int d = 0; d < reduce.shape.size(); ++d) {
    (reduce.outputs[0].shape()[d] == reduce.shape[d] ? kept : reduced).push_back(d);
  }
  const Loop loop = plain_loop(reduce.shape, reduce.formula, reduce.outputs);
  ReduceLoop plan{simplify(loop, kept, 0), simplify(loop, reduced, 0)};
  plan.kept_is_inner = finest_step(plan.kept, reduce.formula, reduce.shape) <
                       finest_step(plan.reduced, reduce.formula, reduce.shape);
  return plan;
}

Loop ReduceLoop::joined() const {
  Loop loop = kept_is_inner ? reduced : kept;
  const Loop& inner = kept_is_inner ? kept : reduced;
  for (int d = 0; d < inner.rank(); ++d) {
    loop.shape.push_back(inner.shape[d]);
    for (size_t slot = 0; slot < loop.strides.size(); ++slot) {
      loop.strides[slot].push_back(inner.strides[slot][d]);
    }
  }
  return loop;
}

}  // namespace mezzo

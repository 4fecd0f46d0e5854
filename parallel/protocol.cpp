#include "mezzo/parallel/protocol.h"

#include <cmath>
#include <limits>

#include "mezzo/core/copy.h"

namespace mezzo::parallel::protocol {
namespace {

using Kind = prim::Collective::Kind;
using Op = prim::Collective::Op;

/// Positions in a kCall. The sizes are those of the tensor that this rank supplies.
enum Field : uint8_t { kPurpose = 1, kKind, kOp, kRoot, kEndsStep, kDType, kFirstSize };

template <class T>
T read(const Message& call, size_t field) {
  return static_cast<T>(std::stoll(call.at(field)));
}

Shape shape_in(const Message& call) {
  Shape shape;
  for (size_t field = kFirstSize; field < call.size(); ++field)
    shape.push_back(read<int64_t>(call, field));
  return shape;
}

Scalar neutral_value(Op op, DType dtype) {
  if (op != Op::kMin && op != Op::kMax) return static_cast<int>(op == Op::kProduct);
  if (is_floating(dtype)) return op == Op::kMin ? HUGE_VAL : -HUGE_VAL;
  return op == Op::kMin ? largest_count(dtype) : least_integer(dtype);
}

}  // namespace

Message call_of(const prim::Collective& collective) {
  const Tensor& supplied = collective.input.defined() ? collective.input : collective.output;
  Message call = {kCall, collective.purpose};
  const auto add = [&](auto... values) {
    (call.push_back(std::to_string(static_cast<int64_t>(values))), ...);
  };
  add(collective.kind, collective.op, collective.root, collective.ends_step, supplied.dtype());
  for (int64_t size : supplied.shape()) add(size);
  return call;
}

prim::Collective neutral_part_in(const Message& call, int world_size, Device device) {
  prim::Collective part{.kind = read<Kind>(call, kKind),
                        .op = read<Op>(call, kOp),
                        .root = read<int>(call, kRoot),
                        .purpose = call[kPurpose],
                        .ends_step = ends_step(call)};
  const auto dtype = read<DType>(call, kDType);
  part.output = filled(shape_in(call), neutral_value(part.op, dtype), dtype, device);
  if (part.kind == Kind::kAllGather || part.kind == Kind::kReduceScatter) {
    const int64_t count = part.output.numel();
    const Shape result = {part.kind == Kind::kAllGather ? count * world_size : count / world_size};
    part.input = std::exchange(part.output, empty(result, dtype, device));
  }
  return part;
}

bool ends_step(const Message& call) { return read<bool>(call, kEndsStep); }

const std::string& purpose_of(const Message& call) { return call.at(kPurpose); }

std::string describe(const Message& call) {
  constexpr std::array kKinds = {"all_reduce", "broadcast", "all_gather", "reduce_scatter"};
  constexpr std::array kOps = {"", " to the average", " to the product", " to the minimum",
                               " to the maximum"};
  const bool has_root = read<Kind>(call, kKind) == Kind::kBroadcast;
  return concat(kKinds.at(read<size_t>(call, kKind)), " of ", read<DType>(call, kDType), ' ',
                shape_in(call), kOps.at(read<size_t>(call, kOp)),
                has_root ? " from rank " + call[kRoot] : "",
                call[kPurpose].empty() ? "" : " (" + call[kPurpose] + ')');
}

std::string in_seconds(Duration duration) {
  return concat(std::chrono::duration<double>(duration).count(), " s");
}

}  // namespace mezzo::parallel::protocol

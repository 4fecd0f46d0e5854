#include "mezzo/profiler/work.h"

#include "mezzo/core/pinned.h"
#include "mezzo/lowering/cost.h"
#include "mezzo/lowering/relocation.h"

namespace mezzo::profiler {
namespace {

using Kind = Work::Kind;
using Order = Work::Order;

/// Of those that are read, and of those that are written.
constexpr int kMostListed = 3;

Order order_of(const Layout& layout) {
  if (layout.is_contiguous()) return Order::kContiguous;
  if (!layout.is_dense()) return Order::kStrided;
  return layout.shape.size() >= 4 && layout.strides[1] == 1 ? Order::kChannelsLast
                                                            : Order::kPermuted;
}

void count_transfers(const Primitive& primitive, Work& work) {
  int listed_reads = 0, listed_writes = 0;
  for_each_transfer(primitive, [&](const Tensor& x, int64_t bytes, bool reads, bool writes) {
    work.bytes += (reads ? bytes : 0) + (writes ? bytes : 0);
    if (writes && x.storage()->version() == 1) work.new_bytes += x.storage()->bytes();
    if ((writes ? listed_writes : listed_reads)++ < kMostListed)
      work.tensors.push_back({x.shape(), x.dtype(), order_of(x.layout()), writes});
  });
}

void count_gemms(const Primitive& primitive, Work& work) {
  const Gemms gemms = gemms_in(primitive);
  if (gemms.multiplications == 0) return;
  if (gemms.suits_tensor_cores) work.kind = Kind::kProduct;
  work.flops = 2 * gemms.multiplications;
  work.dtype = gemms.dtype;
  work.allows_tf32 = gemms.allows_tf32;
  constexpr int64_t kRowBytes = 16;
  for (const int64_t size : gemms.row_sizes) {
    if (size * size_of(gemms.dtype) % kRowBytes != 0)
      work.awkward_size = std::max(work.awkward_size, size);
  }
}

Kind kind_of(const prim::Map& map) {
  if (map.formula.program != &Program::identity()) return Kind::kOther;
  const Operand& operand = map.formula.operands[0];
  if (!operand.is_tensor())
    return operand.kind == Operand::Kind::kScalar ? Kind::kFill : Kind::kOther;
  const Tensor &source = operand.tensor, &target = map.outputs[0];
  if (source.shape() == target.shape() && !source.layout().repeats_elements() &&
      memory_order(source.layout()) != memory_order(target.layout()))
    return Kind::kRearrangement;
  return source.dtype() == target.dtype() ? Kind::kCopy : Kind::kCast;
}

Kind kind_of(const prim::Transfer& transfer) {
  // The driver stages a small upload at once, and a larger one only as the device gets to it.
  constexpr int64_t kMostStaged = 64 << 10;
  const Tensor& source = transfer.source;
  const bool is_queued =
      source.device().is_cpu()
          ? source.numel() * size_of(source.dtype()) <= kMostStaged || is_pinned(source)
          : transfer.target.device().is_cuda();
  return is_queued ? Kind::kCommunication : Kind::kBlockingTransfer;
}

template <class Other>
Kind kind_of(const Other& /*primitive*/) {
  return std::is_base_of_v<prim::Collective, Other> ? Kind::kCommunication : Kind::kOther;
}

}  // namespace

Work work_of(Primitive& primitive, Device device) {
  Work work{std::visit([](const auto& specific) { return kind_of(specific); }, primitive), device};
  count_transfers(primitive, work);
  count_gemms(primitive, work);
  return work;
}

std::string describe_tensors(const Work& work) {
  constexpr std::array kOrders = {"", " channels-last", " permuted", " strided"};
  std::string read, written;
  for (const Work::TensorUse& use : work.tensors) {
    std::string& list = use.is_written ? written : read;
    list += concat(list.empty() ? "" : ", ", use.dtype, ' ', use.shape,
                   kOrders[static_cast<size_t>(use.order)]);
  }
  return read.empty() || written.empty() ? read + written : read + " -> " + written;
}

}  // namespace mezzo::profiler

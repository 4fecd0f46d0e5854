#include "mezzo/profiler/work.h"

#include <limits>

#include "mezzo/core/pinned.h"
#include "mezzo/core/primitives.h"

namespace mezzo::profiler {
namespace {

using Kind = Work::Kind;
using Order = Work::Order;

/// Of those that are read, and of those that are written.
constexpr int kMostListed = 3;

/// The dimensions that have more than one element, from the fastest in memory to the slowest.
Shape memory_order(const Layout& layout) {
  Shape order;
  for (int d = 0; d < layout.shape.size(); ++d) {
    if (layout.shape[d] > 1 && layout.strides[d] != 0) order.push_back(d);
  }
  std::ranges::sort(order, {}, [&](int64_t d) { return std::abs(layout.strides[d]); });
  return order;
}

int64_t distinct_elements(const Layout& layout) {
  int64_t count = 1;
  for (int d = 0; d < layout.shape.size(); ++d) {
    if (layout.strides[d] != 0 || layout.shape[d] == 0) count *= layout.shape[d];
  }
  return count;
}

Order order_of(const Layout& layout) {
  if (layout.is_contiguous()) return Order::kContiguous;
  if (!layout.is_dense()) return Order::kStrided;
  return layout.shape.size() >= 4 && layout.strides[1] == 1 ? Order::kChannelsLast
                                                            : Order::kPermuted;
}

/// A lookup touches only as much of its table as it has results.
int64_t most_elements(const Primitive& primitive) {
  if (const auto* gather = std::get_if<prim::Gather>(&primitive)) return gather->out.numel();
  if (const auto* scatter = std::get_if<prim::Scatter>(&primitive))
    return scatter->lookup.index.numel();
  return std::numeric_limits<int64_t>::max();
}

class Traffic : public Fields {
 public:
  Traffic(Work& work, int64_t most_elements) : work_(work), most_elements_(most_elements) {}

 private:
  void on_tensor(Tensor& tensor, Access access) override {
    const int64_t elements = std::min(distinct_elements(tensor.layout()), most_elements_);
    const int64_t bytes = elements * size_of(tensor.dtype());
    const std::pair<const void*, int64_t> place(tensor.data(), bytes);
    const bool was_written = written_.contains(place);
    const bool reads = access != Access::kWrite && !was_written && read_.insert(place).second;
    const bool writes = access != Access::kRead && written_.insert(place).second;
    work_.bytes += (reads ? bytes : 0) + (writes ? bytes : 0);
    if (writes && tensor.storage()->version() == 1) work_.new_bytes += tensor.storage()->bytes();
    if ((reads || writes) && (writes ? listed_writes_ : listed_reads_)++ < kMostListed)
      work_.tensors.push_back({tensor.shape(), tensor.dtype(), order_of(tensor.layout()), writes});
  }

  Work& work_;
  int64_t most_elements_;
  int listed_reads_ = 0, listed_writes_ = 0;
  std::set<std::pair<const void*, int64_t>> read_, written_;
};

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
      source.device().is_cpu() &&
      (source.numel() * size_of(source.dtype()) <= kMostStaged || is_pinned(source));
  return is_queued ? Kind::kCommunication : Kind::kBlockingTransfer;
}

template <class Other>
Kind kind_of(const Other& /*primitive*/) {
  return std::is_base_of_v<prim::Collective, Other> ? Kind::kCommunication : Kind::kOther;
}

}  // namespace

Work work_of(Primitive& primitive, Device device) {
  Work work{std::visit([](const auto& specific) { return kind_of(specific); }, primitive), device};
  Traffic traffic(work, most_elements(primitive));
  visit_fields(primitive, traffic);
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

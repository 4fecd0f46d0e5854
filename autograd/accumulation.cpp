#include "mezzo/autograd/accumulation.h"

#include <map>

#include "mezzo/autograd/grad_mode.h"
#include "mezzo/autograd/higher_order.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/map.h"
#include "mezzo/core/nominal_layout.h"

namespace mezzo::autograd {
namespace {

/// Whether this memory may be written or kept without a copy, as nothing else can see it but the
/// other `holders` of its storage.
bool is_exclusive(const Tensor& x, int64_t holders = 1) {
  return x.handle().use_count() == 1 && x.storage().use_count() == holders &&
         !x.storage()->is_exposed() && !x.storage()->is_sealed() && x.layout().is_dense();
}

/// The rows that pad a GEMM take too little memory to be worth a copy.
bool nearly_fills_storage(const Tensor& x) {
  constexpr int64_t kMostPadding = 64;
  const int64_t bytes = x.numel() * size_of(x.dtype());
  return x.storage()->bytes() - bytes <= bytes / kMostPadding;
}

Formula sum_of(const Tensor& a, const Tensor& b) {
  return formula([](Expr x, Expr y) { return x + y; }, a, b);
}

void run_leaf_hooks(const Tensor& leaf) {
  if (const auto hooks = history_of(leaf).hooks) {
    for (const auto& hook : hooks->after_accumulation.entries()) (*hook)(leaf);
  }
}

}  // namespace

void add_gradient(Tensor& total, Tensor gradient, DType dtype) {
  if (!total.defined()) {
    total = std::move(gradient);
    return;
  }
  if (is_grad_enabled()) {
    total = taped_sum(total.shape(), total.shape(), sum_of(total, gradient), dtype);
    return;
  }
  const auto can_hold_sum = [&](const Tensor& x) { return x.dtype() == dtype && is_exclusive(x); };
  // A small part of a storage would have to be copied in the end.
  const bool is_better =
      can_hold_sum(gradient) && nearly_fills_storage(gradient) && !nearly_fills_storage(total);
  if (!can_hold_sum(total) || is_better) std::swap(total, gradient);
  if (can_hold_sum(total)) {
    store(total, sum_of(total, gradient));
  } else {
    total = evaluate(sum_of(total, gradient), dtype);
  }
}

void add_to_grad(const Tensor& leaf, const Tensor& gradient, bool is_own_part) {
  if (is_grad_enabled()) {
    // The pass creates a graph, which may read the old `.grad`.
    const Formula terms =
        leaf.grad().defined() ? sum_of(leaf.grad(), gradient) : value_of(gradient);
    const Tensor total = taped_sum(leaf.shape(), leaf.shape(), terms, leaf.dtype());
    const Tensor own = empty_like(leaf);
    copy(own, total);
    leaf.set_grad(with_producer(own, edge_of(total)));
    return;
  }
  if (const Tensor& total = leaf.grad(); total.defined()) {
    store(total, sum_of(total, gradient));
    if (total.requires_grad()) leaf.set_grad(total.detach());
    return;
  }
  // Laid out like the leaf, so that the optimizer's loop is flat.
  const bool fits =
      leaf.is_contiguous() ? gradient.is_contiguous() : gradient.strides() == leaf.strides();

  if (fits && (is_own_part || (nearly_fills_storage(gradient) && is_exclusive(gradient)))) {
    leaf.set_grad(inherit_nominal_strides(gradient.alias(gradient.layout()), leaf));
    return;
  }
  const Tensor own = empty_like(leaf);
  copy(own, gradient);
  leaf.set_grad(own);
}

Needs own_parts(const Tensors& gradients, const Needs& candidates) {
  std::map<const Storage*, std::vector<size_t>> sharers;
  for (size_t i = 0; i < candidates.size(); ++i) {
    if (candidates[i] && gradients[i].storage().use_count() > 1)
      sharers[gradients[i].storage().get()].push_back(i);
  }
  Needs are_own(candidates.size(), false);
  for (const auto& [storage, parts] : sharers) {
    int64_t end = 0;
    const auto follows = [&, holders = std::ssize(parts)](size_t i) {
      const Tensor& part = gradients[i];
      const int64_t size = size_of(part.dtype());
      return is_exclusive(part, holders) && part.is_contiguous() &&
             part.layout().offset * size == std::exchange(end, end + part.numel() * size);
    };
    if (!std::ranges::all_of(parts, follows) || end != storage->bytes()) continue;
    for (const size_t i : parts) are_own[i] = true;
  }
  return are_own;
}

void Accumulation::expect(const Tensors& leaves) {
  std::vector<Tensors> reached;
  for (const Tensor& leaf : leaves) {
    const auto sink = leaf.requires_grad() ? gradient_sink_of(leaf) : nullptr;
    if (!sink) continue;
    MEZZO_CHECK(!is_grad_enabled(), "backward: create_graph=True cannot fill the grad of a ",
                "distributed model's parameters; use autograd.grad");
    const size_t index = std::ranges::find(sinks_, sink) - sinks_.begin();
    if (index == sinks_.size()) {
      sinks_.push_back(sink);
      reached.emplace_back();
    }
    reached[index].push_back(leaf);
  }
  for (size_t i = 0; i < sinks_.size(); ++i) sinks_[i]->begin(reached[i]);
}

bool Accumulation::takes_16_bits(const Tensor& leaf) const {
  if (const auto hooks = history_of(leaf).hooks)
    return !hooks->sink.expired() && hooks->on_gradient.entries().empty();
  return narrow_.empty() || narrow_[0].first.device() == leaf.device();
}

void Accumulation::add(const Tensor& tensor, Tensor gradient, bool is_own_part) {
  if (!tensor.requires_grad()) return;
  if (const auto sink = gradient_sink_of(tensor)) {
    sink->add(tensor, std::move(gradient));
    sunk_.push_back(tensor);
  } else if (gradient.dtype() != tensor.dtype()) {
    narrow_.emplace_back(tensor, std::move(gradient));
  } else {
    add_to_grad(tensor, gradient, is_own_part);
    run_leaf_hooks(tensor);
  }
}

void Accumulation::finish() {
  prim::MapEach each;
  for (const auto& [leaf, gradient] : std::exchange(narrow_, {})) {
    const bool adds = leaf.grad().defined();
    if (!adds) leaf.set_grad(empty_like(leaf));
    each.maps.push_back({adds ? sum_of(leaf.grad(), gradient) : value_of(gradient), {leaf.grad()}});
  }
  if (!each.maps.empty()) dispatch(std::move(each));
  for (const auto& sink : sinks_) sink->finish();
  for (const Tensor& leaf : sunk_) run_leaf_hooks(leaf);
}

}  // namespace mezzo::autograd

#include "mezzo/autograd/engine.h"

#include <map>
#include <unordered_set>

#include "mezzo/autograd/hooks.h"
#include "mezzo/autograd/observer.h"
#include "mezzo/autograd/tape.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/map.h"

namespace mezzo::autograd {
namespace {

/// Whether nothing else can see this memory, so that it may be written or kept without a copy.
bool is_exclusive(const Tensor& x) {
  return x.handle().use_count() == 1 && x.storage().use_count() == 1 &&
         !x.storage()->is_exposed() && !x.storage()->is_sealed() && x.layout().is_dense();
}

Formula sum_of(const Tensor& a, const Tensor& b) {
  return formula([](Expr x, Expr y) { return x + y; }, a, b);
}

void add_gradient(Tensor& total, Tensor gradient, DType dtype) {
  if (!total.defined()) {
    total = std::move(gradient);
    return;
  }
  const auto can_hold_sum = [&](const Tensor& x) { return x.dtype() == dtype && is_exclusive(x); };
  if (!can_hold_sum(total)) std::swap(total, gradient);
  if (can_hold_sum(total)) {
    store(total, sum_of(total, gradient));
  } else {
    total = evaluate(sum_of(total, gradient), dtype);
  }
}

void add_to_grad(const Tensor& leaf, const Tensor& gradient) {
  if (const Tensor& total = leaf.grad(); total.defined()) {
    store(total, sum_of(total, gradient));
    return;
  }
  // Laid out like the leaf, so that the optimizer's loop is flat.
  const bool fits =
      leaf.is_contiguous() ? gradient.is_contiguous() : gradient.strides() == leaf.strides();
  const bool is_whole = gradient.storage()->bytes() == gradient.numel() * size_of(gradient.dtype());
  if (fits && is_whole && is_exclusive(gradient)) {
    leaf.set_grad(gradient.detach());
    return;
  }
  const Tensor own = empty_like(leaf);
  copy(own, gradient);
  leaf.set_grad(own);
}

void accumulate(const Tensor& tensor, const Tensor& gradient) {
  if (!tensor.requires_grad()) return;
  add_to_grad(tensor, gradient);
  if (const auto hooks = history_of(tensor).hooks) {
    for (const auto& hook : hooks->after_accumulation.entries()) (*hook)(tensor);
  }
}

/// The 16-bit gradients of float32 leaves, which one launch widens when the pass ends.
class NarrowGradients {
 public:
  void add(const Tensor& leaf, Tensor gradient) {
    waiting_.emplace_back(leaf, std::move(gradient));
  }

  void accumulate_all() {
    prim::MapEach each;
    for (const auto& [leaf, gradient] : waiting_) {
      const bool adds = leaf.grad().defined();
      if (!adds) leaf.set_grad(empty_like(leaf));
      each.maps.push_back(
          {adds ? sum_of(leaf.grad(), gradient) : value_of(gradient), {leaf.grad()}});
    }
    waiting_.clear();
    if (!each.maps.empty()) dispatch(std::move(each));
  }

  /// Whether nothing looks at this leaf's gradient before then, and one launch can serve it.
  bool can_take(const Tensor& leaf) const {
    return leaf.requires_grad() && !history_of(leaf).hooks &&
           (waiting_.empty() || waiting_[0].first.device() == leaf.device());
  }

 private:
  std::vector<std::pair<Tensor, Tensor>> waiting_;
};

/// A leaf's gradient may stay in 16 bits, for NarrowGradients.
Tensor conform(Tensor gradient, const Edge& edge, const char* op) {
  const Node::Output& wanted = edge.node->outputs[edge.output];
  if (gradient.shape() != wanted.shape) {
    MEZZO_CHECK(broadcasts_to(wanted.shape, gradient.shape()), op, ": a gradient of shape ",
                gradient.shape(), " does not fit a tensor of shape ", wanted.shape);
    gradient = sum_to(wanted.shape, value_of(gradient), wanted.dtype);
  }
  const bool stays_narrow =
      edge.node->leaf.defined() && wanted.dtype == kFloat32 && is_half(gradient.dtype());
  return on_device(stays_narrow ? gradient : cast(gradient, wanted.dtype), wanted.device);
}

/// One walk down the tape, from the newest node that has a gradient to the oldest.
class Pass {
 public:
  static thread_local const Pass* current;

  explicit Pass(bool retain_graph)
      : retain_graph_(retain_graph), outer_(std::exchange(current, this)) {
    modes() = {.grad_enabled = false};
  }
  Pass(const Pass&) = delete;
  Pass& operator=(const Pass&) = delete;
  ~Pass() { current = outer_; }

  void seed(const Tensors& outputs, const Tensors& seeds) {
    MEZZO_CHECK(seeds.size() <= outputs.size(), "backward: got ", seeds.size(), " gradients for ",
                outputs.size(), " tensors");
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Tensor& output = outputs[i];
      MEZZO_CHECK(output.requires_grad(), "backward: the tensor does not require grad");
      const bool given = i < seeds.size() && seeds[i].defined();
      MEZZO_CHECK(given || output.numel() == 1, "backward: a tensor of shape ", output.shape(),
                  " needs an explicit gradient; only a scalar does not");
      MEZZO_CHECK(!given || seeds[i].shape() == output.shape(), "backward: a gradient of shape ",
                  seeds[i].shape(), " does not fit a tensor of shape ", output.shape());
      send(edge_of(output),
           given ? seeds[i].detach() : filled(output.shape(), 1, output.dtype(), output.device()),
           "backward");
    }
  }

  /// Limits the pass to what leads to `inputs`, whose gradients it then collects.
  void aim_at(const Tensors& inputs) {
    for (const Tensor& input : inputs) {
      MEZZO_CHECK(input.requires_grad(), "grad: one of the inputs does not require grad");
      targets_.push_back(edge_of(input));
    }
    collected_.resize(targets_.size());
    useful_.emplace();
    for (const Edge& target : targets_) useful_->insert(target.node.get());
    for (const auto& [order, node] : reachable_nodes()) {
      if (leads_somewhere(needs_of(*node))) useful_->insert(node);
    }
  }

  /// Ends the pass at `exits`, whose gradients it then collects. It meets no other leaf that
  /// lasts, unless the work of `op` has changed.
  void stop_at(const std::vector<Edge>& exits, const char* op) {
    targets_ = exits;
    collected_.resize(targets_.size());
    nested_in_ = op;
  }

  Tensors run() {
    while (!pending_.empty()) {
      Pending next = std::move(pending_.extract(std::prev(pending_.end())).mapped());
      Node& node = *next.node;
      if (node.leaf.defined() && next.grads[0].dtype() != node.outputs[0].dtype) {
        if (nested_in_ == nullptr && !useful_ && narrow_.can_take(node.leaf)) {
          narrow_.add(node.leaf, std::move(next.grads[0]));
          continue;
        }
        next.grads[0] = cast(next.grads[0], node.outputs[0].dtype);
      }
      if (nested_in_ != nullptr && collect(next)) continue;
      run_hooks(next);
      if (useful_) collect(next);
      if (!node.leaf.defined()) {
        differentiate(node, std::move(next.grads));
      } else if (nested_in_ != nullptr) {
        MEZZO_CHECK(!node.leaf.impl().is_parameter, nested_in_,
                    ": the function used other parameters when it ran again");
      } else if (!useful_) {
        accumulate(node.leaf, next.grads[0]);
      }
    }
    narrow_.accumulate_all();
    return std::move(collected_);
  }

  bool retains_graph() const { return retain_graph_; }
  const char* node_name() const { return node_name_; }

 private:
  struct Pending {
    std::shared_ptr<Node> node;
    Tensors grads;
  };

  /// Returns whether the node is a target.
  bool collect(const Pending& next) {
    bool found = false;
    for (size_t i = 0; i < targets_.size(); ++i) {
      if (targets_[i].node != next.node) continue;
      collected_[i] = next.grads[targets_[i].output];
      found = true;
    }
    return found;
  }

  void run_hooks(Pending& next) const {
    for (size_t i = 0; i < next.grads.size(); ++i) {
      const auto hooks = find_hooks(*next.node, i);
      if (!hooks || !next.grads[i].defined()) continue;
      hooks->filter(next.grads[i]);
      // Through a second handle, so that `.grad` does not take memory that the pass still uses.
      if (const Tensor kept(hooks->retained.lock()); kept.defined() && !useful_)
        add_to_grad(kept, next.grads[i].detach());
    }
  }

  static bool leads_somewhere(const Needs& needs) {
    return std::find(needs.begin(), needs.end(), true) != needs.end();
  }

  Needs needs_of(const Node& node) const {
    Needs needs;
    for (const Edge& edge : node.inputs) {
      needs.push_back(edge.node && (!useful_ || useful_->contains(edge.node.get())));
    }
    return needs;
  }

  std::map<uint64_t, Node*> reachable_nodes() const {
    std::map<uint64_t, Node*> nodes;
    for (const auto& [order, pending] : pending_) nodes.emplace(order, pending.node.get());
    // Edges lead to older nodes, so one sweep from the newest meets them all.
    for (auto node = nodes.end(); node != nodes.begin();) {
      for (const Edge& edge : (--node)->second->inputs) {
        if (edge.node) nodes.emplace(edge.node->order, edge.node.get());
      }
    }
    return nodes;
  }

  void send(const Edge& edge, Tensor gradient, const char* op) {
    gradient = conform(std::move(gradient), edge, op);
    Pending& pending = pending_[edge.node->order];
    if (!pending.node) pending = {edge.node, Tensors(edge.node->outputs.size())};
    add_gradient(pending.grads[edge.output], std::move(gradient),
                 edge.node->outputs[edge.output].dtype);
  }

  void differentiate(Node& node, Tensors grads) {
    const Needs needs = needs_of(node);
    if (!leads_somewhere(needs)) return;
    MEZZO_CHECK(
        node.backward, node.name, ": an earlier backward pass has freed what this one ",
        "needs; pass retain_graph=True to the first, or detach the tensors that carry over");
    node_name_ = node.name;
    Tensors results = node.backward(grads, needs);
    grads.clear();
    if (!retain_graph_ && !node.reusable) node.backward = nullptr;
    for (size_t i = 0; i < std::min(needs.size(), results.size()); ++i) {
      if (!needs[i] || !results[i].defined()) continue;
      const Edge& edge = node.inputs[i];
      Tensor gradient = conform(std::move(results[i]), edge, node.name);
      if (Observer* observer = Observer::current()) observer->on_backward(node, gradient);
      send(edge, std::move(gradient), node.name);
    }
  }

  ModesGuard restore_modes_;
  bool retain_graph_;
  const Pass* outer_;
  const char* node_name_ = "backward";
  const char* nested_in_ = nullptr;
  std::map<uint64_t, Pending> pending_;
  std::vector<Edge> targets_;
  Tensors collected_;
  NarrowGradients narrow_;
  /// The nodes from which a target can be reached. Unset when gradients go to all leaves.
  std::optional<std::unordered_set<const Node*>> useful_;
};

thread_local const Pass* Pass::current = nullptr;

}  // namespace

void backward(const Tensors& outputs, const Tensors& seeds, bool retain_graph,
              const Tensors& inputs) {
  Pass pass(retain_graph);
  pass.seed(outputs, seeds);
  if (!inputs.empty()) pass.aim_at(inputs);
  const Tensors gradients = pass.run();
  std::unordered_set<const TensorImpl*> done;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (gradients[i].defined() && done.insert(&inputs[i].impl()).second)
      accumulate(inputs[i], gradients[i]);
  }
}

Tensors grad(const Tensors& outputs, const Tensors& inputs, const Tensors& seeds,
             bool retain_graph) {
  Pass pass(retain_graph);
  pass.seed(outputs, seeds);
  pass.aim_at(inputs);
  return pass.run();
}

Tensors grad_up_to(const std::vector<Edge>& exits, const Tensors& outputs, const Tensors& seeds,
                   const char* op) {
  Pass pass(/*retain_graph=*/false);
  pass.seed(outputs, seeds);
  pass.stop_at(exits, op);
  return pass.run();
}

void zero_grad(const Tensors& leaves, bool set_to_none) {
  for (const Tensor& leaf : leaves) {
    if (set_to_none) {
      leaf.set_grad({});
    } else if (leaf.grad().defined()) {
      fill(leaf.grad(), 0);
    }
  }
}

const char* running_node_name() {
  return Pass::current != nullptr ? Pass::current->node_name() : "backward";
}

bool graph_is_retained() { return Pass::current != nullptr && Pass::current->retains_graph(); }

}  // namespace mezzo::autograd

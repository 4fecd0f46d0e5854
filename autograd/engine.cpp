#include "mezzo/autograd/engine.h"

#include <map>
#include <unordered_map>
#include <unordered_set>

#include "mezzo/autograd/accumulation.h"
#include "mezzo/autograd/grad_mode.h"
#include "mezzo/autograd/higher_order.h"
#include "mezzo/autograd/observer.h"
#include "mezzo/autograd/tape.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/map.h"
#include "mezzo/core/nominal_layout.h"
#include "mezzo/core/recorder.h"

namespace mezzo::autograd {
namespace {

/// A leaf's gradient may stay in 16 bits, for Accumulation.
Tensor conform(Tensor gradient, const Edge& edge, const char* op) {
  const Node::Output& wanted = edge.node->outputs[edge.output];
  const bool fits = gradient.shape() == wanted.shape;
  MEZZO_CHECK(fits || broadcasts_to(wanted.shape, gradient.shape()), op, ": a gradient of shape ",
              gradient.shape(), " does not fit a tensor of shape ", wanted.shape);
  if (is_grad_enabled()) {
    if (!fits || gradient.dtype() != wanted.dtype)
      gradient = taped_sum(gradient.shape(), wanted.shape, value_of(gradient), wanted.dtype);
    if (gradient.device() == wanted.device) return gradient;
    return with_producer(on_device(gradient, wanted.device), edge_of(gradient));
  }
  if (!fits) gradient = sum_to(wanted.shape, value_of(gradient), wanted.dtype);
  const bool stays_narrow =
      edge.node->leaf.defined() && wanted.dtype == kFloat32 && is_half(gradient.dtype());
  return on_device(stays_narrow ? gradient : cast(gradient, wanted.dtype), wanted.device);
}

/// Before users see a gradient, gives it the order that its tensor has for them.
void show_in_order(Tensor& gradient, const Node::Output& output) {
  if (!output.is_contiguous || !gradient.defined() || nominal_layout(gradient).is_contiguous() ||
      !gradient.layout().is_dense())
    return;
  gradient = with_producer(
      set_nominal_strides(gradient.alias(gradient.layout()), contiguous_strides(output.shape)),
      edge_of(gradient));
}

/// Makes it an error to differentiate the `results` that `node` has made of `grads` off the tape.
void refuse_derivatives(const Node& node, const Tensors& grads, Tensors& results) {
  // Handing gradients on as they are needs no tape.
  const auto is_handed_on = [&](const Tensor& x) {
    return !x.defined() || std::ranges::any_of(grads, [&](const Tensor& y) { return x.is(y); });
  };
  if (std::ranges::all_of(results, is_handed_on)) return;
  std::vector<Edge> sources = node.inputs;
  for (const Tensor& grad : grads) sources.push_back(edge_of(grad));
  const auto refusal = std::make_shared<Node>(node.name, std::move(sources), results);
  refusal->backward = [name = node.name](const Tensors&, const Needs&) -> Tensors {
    fail(name, ": second derivatives are not supported for this op");
  };
  for (int i = 0; i < std::ssize(results); ++i)
    results[i] = with_producer(results[i], {refusal, i});
}

/// One walk down the tape, from the newest node that has a gradient to the oldest.
class Pass {
 public:
  static thread_local Pass* current;

  Pass(bool retain_graph, bool create_graph)
      : retain_graph_(retain_graph),
        create_graph_(create_graph),
        outer_(std::exchange(current, this)) {
    modes() = {.grad_enabled = create_graph};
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
      const Edge edge = edge_of(output);
      Tensor first =
          given ? seeds[i].detach() : filled(output.shape(), 1, output.dtype(), output.device());
      if (given && create_graph_) first = with_producer(first, edge_of(seeds[i]));
      send(edge, conform(std::move(first), edge, "backward"));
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

  /// A leaf's own place on the tape may date from an earlier step, which would leave it to the end.
  /// One with a sink is moved up to just after the last node that sends it a gradient.
  void hurry_to_sinks() {
    Tensors leaves;
    const std::map<uint64_t, Node*> nodes = reachable_nodes();
    for (const auto& [order, node] : nodes) {
      if (node->leaf.defined() && gradient_sink_of(node->leaf)) {
        leaves.push_back(node->leaf);
        if (!pending_.contains(place_of(*node))) last_senders_[node] = UINT64_MAX;
      }
      for (const Edge& edge : node->inputs) {
        const auto found = last_senders_.find(edge.node.get());
        if (found != last_senders_.end()) found->second = std::min(found->second, order);
      }
    }
    accumulation_.expect(leaves);
  }

  Tensors run() {
    note_milestone(Milestone::kBackwardBegins);
    try {
      walk();
    } catch (...) {
      note_milestone(Milestone::kBackwardEnds);
      throw;
    }
    note_milestone(Milestone::kBackwardEnds);
    return std::move(collected_);
  }

  /// From the first node that a captured step made, the rest of the pass is captured too.
  void walk() {
    while (!pending_.empty()) {
      if (Recorder::current() == nullptr) {
        const auto tracer = std::prev(pending_.end())->second.node->tracer.lock();
        if (tracer) return tracer->trace([this] { walk(); });
      }
      Pending next = std::move(pending_.extract(std::prev(pending_.end())).mapped());
      Node& node = *next.node;
      if (nested_in_ != nullptr && collect(next)) continue;
      const bool accumulates = node.leaf.defined() && nested_in_ == nullptr && !useful_;
      if (node.leaf.defined() && !(accumulates && accumulation_.takes_16_bits(node.leaf)))
        next.grads[0] = cast(next.grads[0], node.outputs[0].dtype);
      run_hooks(next);
      if (useful_) collect(next);
      if (accumulates) {
        accumulation_.add(node.leaf, std::move(next.grads[0]), next.is_own_part);
      } else if (!node.leaf.defined()) {
        differentiate(next.node, std::move(next.grads));
      } else if (nested_in_ != nullptr) {
        MEZZO_CHECK(!node.leaf.impl().is_parameter, nested_in_,
                    ": the function used other parameters when it ran again");
      }
    }
    accumulation_.finish();
  }

  bool retains_graph() const { return retain_graph_; }
  const char* node_name() const { return node_name_; }
  const std::shared_ptr<Node>& node() const { return *node_; }
  bool tape_backward() {
    if (create_graph_) modes().grad_enabled = true;
    return is_taped_ = create_graph_;
  }

 private:
  struct Pending {
    std::shared_ptr<Node> node;
    Tensors grads;
    /// For a leaf: see `add_to_grad`.
    bool is_own_part = false;
  };

  /// Nodes run from the largest place down.
  using Place = std::pair<uint64_t, uint64_t>;

  Place place_of(const Node& node) const {
    const auto moved = last_senders_.find(&node);
    return {moved != last_senders_.end() ? moved->second : node.order, node.order};
  }

  /// Returns whether the node is a target.
  bool collect(const Pending& next) {
    bool found = false;
    for (size_t i = 0; i < targets_.size(); ++i) {
      if (targets_[i].node != next.node) continue;
      collected_[i] = next.grads[targets_[i].output];
      if (useful_) show_in_order(collected_[i], next.node->outputs[targets_[i].output]);
      found = true;
    }
    return found;
  }

  void run_hooks(Pending& next) const {
    for (size_t i = 0; i < next.grads.size(); ++i) {
      const auto hooks = find_hooks(*next.node, i);
      if (!hooks || !next.grads[i].defined()) continue;
      next.is_own_part &= hooks->on_gradient.entries().empty();
      if (!hooks->on_gradient.entries().empty())
        show_in_order(next.grads[i], next.node->outputs[i]);
      hooks->filter(next.grads[i]);
      // Through a second handle, so that `.grad` does not take memory that the pass still uses.
      if (const Tensor kept(hooks->retained.lock()); kept.defined() && !useful_)
        add_to_grad(kept, with_producer(next.grads[i].detach(), edge_of(next.grads[i])));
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
    for (const auto& [place, pending] : pending_)
      nodes.emplace(pending.node->order, pending.node.get());
    // Edges lead to older nodes, so one sweep from the newest meets them all.
    for (auto node = nodes.end(); node != nodes.begin();) {
      for (const Edge& edge : (--node)->second->inputs) {
        if (edge.node) nodes.emplace(edge.node->order, edge.node.get());
      }
    }
    return nodes;
  }

  void send(const Edge& edge, Tensor gradient, bool is_own_part = false) {
    Pending& pending = pending_[place_of(*edge.node)];
    const bool is_first = !pending.node;
    if (is_first) pending = {edge.node, Tensors(edge.node->outputs.size())};
    pending.is_own_part = is_first && is_own_part;
    add_gradient(pending.grads[edge.output], std::move(gradient),
                 edge.node->outputs[edge.output].dtype);
  }

  Tensors run_for_graph(const Node& node, const Tensors& grads, const Needs& needs) {
    Tensors results;
    {
      const NoGradGuard until_asked;
      is_taped_ = false;
      results = node.backward(grads, needs);
    }
    if (!is_taped_) refuse_derivatives(node, grads, results);
    return results;
  }

  void differentiate(const std::shared_ptr<Node>& running, Tensors grads) {
    Node& node = *running;
    const Needs needs = needs_of(node);
    if (!leads_somewhere(needs)) return;
    MEZZO_CHECK(
        node.backward, node.name, ": an earlier backward pass has freed what this one ",
        "needs; pass retain_graph=True to the first, or detach the tensors that carry over");
    node_name_ = node.name;
    node_ = &running;
    for (size_t i = 0; node.runs_user_code && i < grads.size(); ++i)
      show_in_order(grads[i], node.outputs[i]);
    const ActivityScope activity(node.name, origin_of(node));
    Tensors results =
        create_graph_ ? run_for_graph(node, grads, needs) : node.backward(grads, needs);
    grads.clear();
    if (!retain_graph_ && !node.reusable) node.backward = nullptr;
    Needs to_leaves;
    for (size_t i = 0; i < std::min(needs.size(), results.size()); ++i)
      to_leaves.push_back(needs[i] && results[i].defined() && node.inputs[i].node->leaf.defined());
    const Needs are_own = own_parts(results, to_leaves);
    for (size_t i = 0; i < are_own.size(); ++i) {
      if (!needs[i] || !results[i].defined()) continue;
      const Edge& edge = node.inputs[i];
      Tensor gradient = conform(std::move(results[i]), edge, node.name);
      if (Observer* observer = Observer::current()) observer->on_backward(node, gradient);
      send(edge, std::move(gradient), are_own[i]);
    }
  }

  ActivityScope activity_{Activity::kGradient, "backward"};
  ModesGuard restore_modes_;
  bool retain_graph_, create_graph_;
  /// Whether the running backward function has put its work on the tape.
  bool is_taped_ = false;
  const std::shared_ptr<Node>* node_ = nullptr;
  Pass* outer_;
  const char* node_name_ = "backward";
  const char* nested_in_ = nullptr;
  std::map<Place, Pending> pending_;
  std::unordered_map<const Node*, uint64_t> last_senders_;
  std::vector<Edge> targets_;
  Tensors collected_;
  Accumulation accumulation_;
  /// The nodes from which a target can be reached. Unset when gradients go to all leaves.
  std::optional<std::unordered_set<const Node*>> useful_;
};

thread_local Pass* Pass::current = nullptr;

}  // namespace

void backward(const Tensors& outputs, const Tensors& seeds, bool retain_graph,
              const Tensors& inputs, bool create_graph) {
  Pass pass(retain_graph, create_graph);
  pass.seed(outputs, seeds);
  if (inputs.empty()) {
    if (gradient_sinks_are_used()) pass.hurry_to_sinks();
    pass.run();
    return;
  }
  pass.aim_at(inputs);
  Tensors gradients = pass.run(), reached;
  std::unordered_set<const TensorImpl*> seen;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!seen.insert(&inputs[i].impl()).second) gradients[i] = {};
    if (gradients[i].defined()) reached.push_back(inputs[i]);
  }
  Accumulation accumulation;
  accumulation.expect(reached);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (gradients[i].defined()) accumulation.add(inputs[i], std::move(gradients[i]));
  }
  accumulation.finish();
}

Tensors grad(const Tensors& outputs, const Tensors& inputs, const Tensors& seeds, bool retain_graph,
             bool create_graph) {
  Pass pass(retain_graph, create_graph);
  pass.seed(outputs, seeds);
  pass.aim_at(inputs);
  return pass.run();
}

Tensors grad_up_to(const std::vector<Edge>& exits, const Tensors& outputs, const Tensors& seeds,
                   const char* op, bool retain_graph, bool create_graph) {
  Pass pass(retain_graph, create_graph);
  pass.seed(outputs, seeds);
  pass.stop_at(exits, op);
  return pass.run();
}

void zero_grad(const Tensors& leaves, bool set_to_none) {
  note_milestone(Milestone::kGradientsCleared);
  for (const Tensor& leaf : leaves) {
    if (set_to_none) {
      leaf.set_grad({});
    } else if (leaf.grad().defined()) {
      if (leaf.grad().requires_grad()) leaf.set_grad(leaf.grad().detach());
      fill(leaf.grad(), 0);
    }
  }
}

const char* running_node_name() {
  return Pass::current != nullptr ? Pass::current->node_name() : "backward";
}

const std::shared_ptr<Node>& running_node() { return Pass::current->node(); }

bool tape_backward() { return Pass::current != nullptr && Pass::current->tape_backward(); }

bool graph_is_retained() { return Pass::current != nullptr && Pass::current->retains_graph(); }

}  // namespace mezzo::autograd

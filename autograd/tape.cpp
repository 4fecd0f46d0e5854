#include "mezzo/autograd/tape.h"

#include "mezzo/autograd/aliasing.h"
#include "mezzo/autograd/engine.h"
#include "mezzo/autograd/observer.h"
#include "mezzo/autograd/refetch.h"
#include "mezzo/core/recorder.h"

namespace mezzo {

Saved::Saved(const Tensor& tensor) {
  if (!tensor.defined()) return;
  storage_ = autograd::stand_in_for(tensor.storage());
  if (!storage_) storage_ = tensor.storage();
  dtype_ = tensor.dtype();
  layout_ = tensor.layout();
  is_unchecked_ = tensor.impl().is_unchecked;
  version_ = version_now();
}

/// Where an unchecked tensor is itself saved, a write through it is an ordinary one.
uint64_t Saved::version_now() const {
  return is_unchecked_ ? storage_->version() : storage_->checked_version();
}

Tensor Saved::get() const {
  if (!storage_) return {};
  if (auto fetched = autograd::fetch_for(storage_)) return {std::move(fetched), dtype_, layout_};
  MEZZO_CHECK(version_now() == version_, autograd::running_node_name(), ": a ", dtype_, ' ',
              layout_.shape, " tensor that its gradient needs was modified by an in-place ",
              "operation after the forward pass");
  return {storage_, dtype_, layout_};
}

bool Tensor::requires_grad() const {
  const autograd::History* history = impl().history.get();
  return history != nullptr && (history->leaf_requires_grad || history->producer.node ||
                                (history->follows_base && history->base.requires_grad()));
}

const Tensor& Tensor::requires_grad_(bool required) const {
  if (required == requires_grad()) return *this;
  MEZZO_CHECK(!required || is_floating(dtype()),
              "requires_grad: only floating-point tensors can have gradients, but this one is ",
              dtype());
  MEZZO_CHECK(mezzo::is_leaf(*this),
              "requires_grad: only a leaf tensor's flag can change; use detach()");
  autograd::History& history = autograd::history_of(*this);
  history.leaf_requires_grad = required;
  // From now on a view is a leaf in its own right.
  history.base = {};
  history.follows_base = false;
  if (impl().is_parameter) invalidate_recordings();
  return *this;
}

bool is_leaf(const Tensor& tensor) {
  return !tensor.requires_grad() || tensor.impl().history->leaf_requires_grad;
}

bool needs_tape(std::span<const Tensor> inputs) {
  return std::any_of(
             inputs.begin(), inputs.end(),
             [](const Tensor& input) { return input.defined() && input.requires_grad(); }) &&
         is_grad_enabled();
}

namespace autograd {
namespace {

/// A backward function that knows its forward op, so that other nodes pay nothing for the field.
struct BackwardWithOrigin {
  Backward backward;
  SharedOrigin origin;

  Tensors operator()(const Tensors& grads, const Needs& needs) const {
    return backward(grads, needs);
  }
};

}  // namespace

SharedOrigin origin_of(const Node& node) {
  const auto* known = origins_are_tracked() ? node.backward.target<BackwardWithOrigin>() : nullptr;
  return known != nullptr ? known->origin : nullptr;
}

Observer*& Observer::current() {
  thread_local Observer* observer = nullptr;
  return observer;
}

Edge edge_of(const Tensor& tensor) {
  if (!tensor.defined() || !tensor.requires_grad()) return {};
  History& history = history_of(tensor);
  if (!history.leaf_requires_grad) {
    if (history.follows_base) refresh_view(tensor);
    return history.producer;
  }
  std::shared_ptr<Node> node = history.accumulator.lock();
  // `to` may have moved the tensor since an older graph made its accumulator.
  if (!node || node->outputs[0].dtype != tensor.dtype() ||
      node->outputs[0].shape != tensor.shape() || node->outputs[0].device != tensor.device()) {
    node = std::make_shared<Node>("accumulate_grad", std::vector<Edge>(), std::span(&tensor, 1));
    node->leaf = tensor;
    history.accumulator = node;
  }
  return {node};
}

void mark_user_code(std::span<const Tensor> outputs) {
  for (const Tensor& output : outputs) {
    if (const Edge edge = edge_of(output); edge.node) edge.node->runs_user_code = true;
  }
}

void leave_untaped(const char* name, std::span<const Tensor> outputs,
                   std::span<const Tensor> inputs) {
  finish_op(name, outputs, inputs);
}

void attach(const char* name, std::span<const Tensor> outputs, std::span<const Tensor> inputs,
            Backward backward, bool reusable) {
  std::vector<Edge> edges;
  edges.reserve(inputs.size());
  for (const Tensor& input : inputs) edges.push_back(edge_of(input));
  const auto node = std::make_shared<Node>(name, std::move(edges), outputs);
  if (SharedOrigin origin = finish_op(name, outputs, inputs))
    backward = BackwardWithOrigin{std::move(backward), std::move(origin)};
  node->backward = std::move(backward);
  node->reusable = reusable;
  for (int i = 0; i < std::ssize(outputs); ++i) {
    if (outputs[i].defined() && is_floating(outputs[i].dtype())) {
      history_of(outputs[i]).producer = {node, i};
    }
  }
  if (Observer* observer = Observer::current()) observer->on_forward(*node, inputs, outputs);
}

}  // namespace autograd
}  // namespace mezzo

#pragma once

#include <functional>
#include <span>

#include "mezzo/core/tensor.h"

namespace mezzo {
class BackwardTracer;
}

namespace mezzo::autograd {

class Node;
struct Hooks;

/// One output of a node, which is where the gradient of a tensor goes. Null if it needs none.
struct Edge {
  std::shared_ptr<Node> node;
  int output = 0;
};

/// Which inputs of an op want a gradient.
using Needs = std::vector<bool>;

/// Maps the gradients of an op's outputs, undefined where there is none, to those of its inputs.
/// The engine sums a result down to its input's shape and converts it to its dtype and device.
using Backward = std::function<Tensors(const Tensors& grads, const Needs& needs)>;

/// A calculation from tensors to tensors.
using Forward = std::function<Tensors(const Tensors& inputs)>;

/// An entry on the tape.
class Node {
 public:
  struct Output {
    Shape shape;
    DType dtype;
    Device device;
    std::shared_ptr<Hooks> hooks = nullptr;
    /// Nominally, which is then also how users see its gradient.
    bool is_contiguous = false;
  };

  Node(const char* name, std::vector<Edge> inputs, std::span<const Tensor> outputs);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  /// Iterative, as a tape may be millions of nodes deep.
  ~Node();

  /// No node that exists has a larger `order`, and every later one has.
  static uint64_t latest_order();

  const char* const name;
  /// Grows with each node, and edges lead only to older nodes, so it sorts the tape.
  const uint64_t order;
  std::vector<Edge> inputs;
  std::vector<Output> outputs;
  /// Dropped by a backward pass, to free what it saved, unless `reusable`.
  Backward backward;
  bool reusable = false;
  /// Whether `backward` shows the gradients to a custom function or a hook.
  bool runs_user_code = false;
  /// For the node that ends a path: the tensor into whose `.grad` it accumulates.
  Tensor leaf;
  /// Set if a captured step made the node, whose backward pass is then captured too.
  std::weak_ptr<BackwardTracer> tracer;
};

/// What autograd knows of a tensor.
struct History {
  /// Null for a leaf.
  Edge producer;
  bool leaf_requires_grad = false;
  std::weak_ptr<Node> accumulator;
  /// A leaf's, which outlast its accumulators. Any other tensor's are on its producer.
  std::shared_ptr<Hooks> hooks;

  /// For a view: the tensor that owns the memory.
  Tensor base;
  /// False for a view that was made while the tape was off.
  bool follows_base = false;
  /// For a base: how often a write has replaced its producer. For a view: that count when its own
  /// producer was made.
  uint64_t rewrites = 0;
};

History& history_of(const Tensor& tensor);

}  // namespace mezzo::autograd

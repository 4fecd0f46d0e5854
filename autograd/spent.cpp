// Histories that a backward pass has used up, as that of a step's loss is when the step returns.

#include <set>

#include "mezzo/autograd/tape.h"
#include "mezzo/core/recorder.h"

namespace mezzo {

void drop_spent_history(const Tensor& x) {
  if (!x.defined() || is_leaf(x)) return;
  const autograd::Edge producer = autograd::edge_of(x);
  std::set<const autograd::Node*> seen;
  std::vector<const autograd::Node*> waiting = {producer.node.get()};
  while (!waiting.empty()) {
    const autograd::Node* node = waiting.back();
    waiting.pop_back();
    if (node == nullptr || !seen.insert(node).second) continue;
    if (node->leaf.defined()) return;
    if (!node->backward) continue;
    for (const autograd::Edge& edge : node->inputs) waiting.push_back(edge.node.get());
  }
  x.impl().history = nullptr;
}

}  // namespace mezzo

#pragma once

#include <set>

#include "mezzo/autograd/node.h"

namespace mezzo::autograd {

/// The part of the tape that has been added since this was made.
struct Segment {
  uint64_t start = Node::latest_order();

  bool contains(const Edge& edge) const {
    return edge.node && edge.node->order > start && !edge.node->leaf.defined();
  }

  /// The edges by which gradients leave the segment, starting from `ahead`.
  std::vector<Edge> exits(std::vector<Edge> ahead) const {
    std::vector<Edge> found;
    std::set<std::pair<const Node*, int>> seen;
    while (!ahead.empty()) {
      const Edge edge = std::move(ahead.back());
      ahead.pop_back();
      if (!edge.node || !seen.emplace(edge.node.get(), edge.output).second) continue;
      if (contains(edge)) {
        ahead.insert(ahead.end(), edge.node->inputs.begin(), edge.node->inputs.end());
      } else {
        found.push_back(edge);
      }
    }
    return found;
  }
};

}  // namespace mezzo::autograd

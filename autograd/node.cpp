#include "mezzo/autograd/node.h"

#include <atomic>

#include "mezzo/core/nominal_layout.h"
#include "mezzo/core/recorder.h"

namespace mezzo::autograd {
namespace {

std::atomic<uint64_t> node_count = 0;

/// What a dying node held. Its closure may hold tensors, and through them more nodes.
using Remains = std::pair<std::vector<Edge>, Backward>;
thread_local std::vector<Remains>* remains_to_release = nullptr;

}  // namespace

Node::Node(const char* name, std::vector<Edge> inputs, std::span<const Tensor> outputs)
    : name(name), order(++node_count), inputs(std::move(inputs)) {
  if (Recorder* recorder = Recorder::current()) tracer = recorder->note_tape_entry();
  this->outputs.reserve(outputs.size());
  for (const Tensor& output : outputs) {
    Output& described = this->outputs.emplace_back();
    if (!output.defined()) continue;
    described = {output.shape(), output.dtype(), output.device()};
    described.is_contiguous = nominal_layout(output).is_contiguous();
  }
}

Node::~Node() {
  Remains own(std::move(inputs), std::move(backward));
  if (remains_to_release != nullptr) {
    remains_to_release->push_back(std::move(own));
    return;
  }
  std::vector<Remains> queue;
  remains_to_release = &queue;
  own = {};
  while (!queue.empty()) {
    const Remains next = std::move(queue.back());
    queue.pop_back();
  }
  remains_to_release = nullptr;
}

uint64_t Node::latest_order() { return node_count; }

History& history_of(const Tensor& tensor) {
  std::shared_ptr<History>& history = tensor.impl().history;
  if (!history) history = std::make_shared<History>();
  return *history;
}

}  // namespace mezzo::autograd

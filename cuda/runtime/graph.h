#pragma once

#include <functional>
#include <map>

#include "mezzo/cuda/runtime/gpu.h"

namespace mezzo::cuda {

/// What kernels allocate and free while a graph is recorded, and use again at each of its launches.
/// Graphs that never run at the same time can share it.
struct GraphScratch {
  struct Branch {
    explicit Branch(Allocator& allocator) : memory(allocator) {}
    Allocator::Reserve memory;
    std::shared_ptr<void> counters;
  };
  std::deque<Branch> branches;
};

/// The work that a function queues, recorded once and never run while it is recorded.
class Graph {
 public:
  /// `queue` starts on the first recording stream, and must join any of the other `branches` to it.
  Graph(Gpu& gpu, const std::function<void()>& queue, size_t branches = 1,
        std::shared_ptr<GraphScratch> scratch = std::make_shared<GraphScratch>());
  void launch(Gpu& gpu) const;
  int64_t nodes() const { return static_cast<int64_t>(nodes_); }

 private:
  std::shared_ptr<GraphScratch> scratch_;
  size_t nodes_ = 0;
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> executable_;
};

/// For a library call whose hundreds of launches take the host longer than the GPU. Training loops
/// get the same addresses again and again, so a call that recurs becomes one graph launch.
class RecurringCalls {
 public:
  /// `addresses` must decide all that `queue` does.
  void run(Gpu& gpu, const std::vector<void*>& addresses, const std::function<void()>& queue);

 private:
  /// Null after the first call.
  std::map<std::vector<void*>, std::unique_ptr<Graph>> graphs_;
};

}  // namespace mezzo::cuda

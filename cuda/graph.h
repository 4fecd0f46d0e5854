#pragma once

#include <functional>
#include <map>

#include "mezzo/cuda/gpu.h"

namespace mezzo::cuda {

/// The work that a function queues, recorded once and never run while it is recorded.
class Graph {
 public:
  /// `queue` starts on the first recording stream, and must join any of the other `branches` to it.
  Graph(Gpu& gpu, const std::function<void()>& queue, size_t branches = 1);
  void launch(Gpu& gpu) const;
  int64_t nodes() const { return static_cast<int64_t>(nodes_); }

 private:
  /// What `queue` allocated and freed, which every launch uses again.
  std::vector<std::shared_ptr<void>> scratch_;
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

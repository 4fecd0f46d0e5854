#pragma once

#include "mezzo/core/schedule.h"
#include "mezzo/cuda/runtime/graph.h"
#include "mezzo/cuda/runtime/storages.h"

namespace mezzo::cuda {

/// A schedule as one graph.
class CompiledStep : public Executable {
 public:
  CompiledStep(Gpu& gpu, Schedule schedule);

  void run() override;
  const Schedule& schedule() const override { return schedule_; }
  int64_t launches() const override { return graph_.nodes(); }
  std::span<const int64_t> node_ends() const override { return node_ends_; }

 private:
  Gpu& gpu_;
  /// Outlives the graph, which may use its communicators.
  Schedule schedule_;
  Storages storages_;
  std::vector<int64_t> node_ends_;
  Graph graph_;
};

}  // namespace mezzo::cuda

#pragma once

#include "mezzo/core/schedule.h"
#include "mezzo/cuda/runtime/graph.h"
#include "mezzo/cuda/runtime/storages.h"

namespace mezzo::cuda {

/// A schedule as one graph, or as several around its collectives. NCCL requires that all ranks
/// launch a collective from a graph or that none does, and one rank may replay a step while another
/// still records it. So collectives are always launched by the host, on a stream beside the graphs.
class CompiledStep : public Executable {
 public:
  CompiledStep(Gpu& gpu, Schedule schedule);

  void run() override;
  const Schedule& schedule() const override { return schedule_; }
  int64_t launches() const override { return launches_; }
  std::span<const int64_t> node_ends() const override { return node_ends_; }

 private:
  /// A run of positions in the schedule.
  struct Piece {
    size_t begin = 0, end = 0;
    /// The position of the latest collective that must have finished first.
    std::optional<size_t> awaited;
    /// Null for a collective.
    std::unique_ptr<Graph> graph;
  };

  void cut_into_pieces();
  void record(Piece& piece, int64_t first_node);

  Gpu& gpu_;
  /// Outlives the graphs, which may use its communicators.
  Schedule schedule_;
  Storages storages_;
  std::vector<Piece> pieces_;
  std::vector<int64_t> node_ends_;
  int64_t launches_ = 0;
};

}  // namespace mezzo::cuda

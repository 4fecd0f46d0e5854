#pragma once

#include <chrono>

#include "mezzo/core/peers.h"
#include "mezzo/core/primitives/collective.h"
#include "mezzo/parallel/placement.h"

namespace mezzo::parallel {

class Supervisor;

using ReduceOp = prim::Collective::Op;

struct GroupOptions {
  /// "nccl" or "gloo". By default NCCL, if there is a GPU.
  std::string backend;
  /// By default, what the launcher says; a lone rank if there is none.
  std::optional<Placement> placement;
  /// The longest that any rank waits for another.
  std::chrono::milliseconds timeout = std::chrono::minutes(10);
  /// NCCL's. By default the local rank picks it, unless another GPU has been made current.
  std::optional<Device> device;
};

/// The ranks of a job. All must call the same collectives in the same order; if they do not, or if
/// one dies or gets stuck, every rank raises an error that names it.
///
/// Collectives are off the tape and can be captured. NCCL's are queued like any other work of the
/// GPU. A tensor on another device than the group's is copied there and back.
class ProcessGroup : public Peers {
 public:
  /// Waits for the other ranks.
  explicit ProcessGroup(const GroupOptions& options = {});
  ProcessGroup(const ProcessGroup&) = delete;
  ProcessGroup& operator=(const ProcessGroup&) = delete;
  ~ProcessGroup() override;

  int rank() const { return placement_.rank; }
  int size() const { return placement_.world_size; }
  Device device() const { return device_; }

  // `purpose` appears in messages, and must be the same on all ranks.
  void all_reduce(const Tensor& x, ReduceOp op = ReduceOp::kSum, const std::string& purpose = "");
  void broadcast(const Tensor& x, int root = 0, const std::string& purpose = "");
  /// `output` has `size()` times the elements of `input`, rank 0's first.
  void all_gather(const Tensor& output, const Tensor& input, const std::string& purpose = "");
  /// `input` has `size()` times the elements of `output`, rank 0's first.
  void reduce_scatter(const Tensor& output, const Tensor& input, ReduceOp op = ReduceOp::kSum);
  /// Holds up the host until every rank's queued work has got here.
  void barrier();
  /// Any of the above, with its tensors in any layout.
  void run(prim::Collective collective);
  void sum(const Tensor& x) override;

  /// For a rank that has run out of inputs: adds nothing to each further collective of the others,
  /// until all have joined. Returns the rank that went on the longest, unless all stopped together.
  std::optional<int> join();
  /// Waits for the other ranks to close the group too. Raises if the job has failed unnoticed.
  void close();
  /// Ends the job. The other ranks' message is "rank N " and then `cause`.
  void abort(const std::string& cause);

 private:
  Supervisor& supervisor() const;

  Placement placement_;
  Device device_;
  std::shared_ptr<Supervisor> supervisor_;
};

/// Makes the group that wrappers and SyncBatchNorm use by default, and its GPU the current one.
std::shared_ptr<ProcessGroup> init_process_group(const GroupOptions& options = {});
/// Null until then.
std::shared_ptr<ProcessGroup> default_group();
void destroy_process_group();

}  // namespace mezzo::parallel

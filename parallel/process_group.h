#pragma once

#include <chrono>
#include <map>

#include "mezzo/core/owning_process.h"
#include "mezzo/core/peers.h"
#include "mezzo/core/primitives/collective.h"
#include "mezzo/core/stream.h"
#include "mezzo/parallel/placement.h"

namespace mezzo::parallel {

class Supervisor;

using ReduceOp = prim::Collective::Op;
using Parcel = prim::Collective::Parcel;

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

/// The ranks of a job, or some of them. All must call the same collectives in the same order; if
/// they do not, or if one dies or gets stuck, every rank raises an error that names it.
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

  /// A group of some of this one's ranks, which alone need call it. Null on any other rank. It has
  /// this group's backend and timeout by default, and lasts until this one is closed.
  std::shared_ptr<ProcessGroup> subgroup(std::vector<int> ranks, const std::string& backend = "",
                                         std::optional<std::chrono::milliseconds> timeout = {});

  /// Within this group, as are all the ranks that its functions take.
  int rank() const { return rank_; }
  int size() const { return static_cast<int>(ranks_.size()); }
  /// As the job numbers them, in rising order.
  const std::vector<int>& ranks() const { return ranks_; }
  Device device() const { return device_; }
  /// On a GPU: where eager collectives can run beside other work.
  Stream& side_stream();

  // `purpose` appears in messages, and must be the same on all ranks.
  void all_reduce(const Tensor& x, ReduceOp op = ReduceOp::kSum, const std::string& purpose = "");
  void broadcast(const Tensor& x, int root = 0, const std::string& purpose = "");
  /// `output` has `size()` times the elements of `input`, rank 0's first.
  void all_gather(const Tensor& output, const Tensor& input, const std::string& purpose = "");
  /// `input` has `size()` times the elements of `output`, rank 0's first.
  void reduce_scatter(const Tensor& output, const Tensor& input, ReduceOp op = ReduceOp::kSum);
  /// Sends and receives all these at the same time. Only their peers take part.
  void exchange(std::vector<Parcel> sent, std::vector<Parcel> received,
                const std::string& purpose = "");
  void send(const Tensor& x, int to, int64_t tag = 0) { exchange({{x, to, tag}}, {}); }
  void recv(const Tensor& x, int from, int64_t tag = 0) { exchange({}, {{x, from, tag}}); }
  /// Sends input i to rank i, and fills output i from it. Sizes may differ from rank to rank.
  void all_to_all(const Tensors& outputs, const Tensors& inputs);
  /// Holds up the host until every rank's queued work has got here.
  void barrier();
  /// Any collective but an exchange, with its tensors in any layout.
  void run(prim::Collective collective);
  void sum(const Tensor& x) override;

  /// For a rank that has run out of inputs: adds nothing to each further collective of the others,
  /// until all have joined. Returns the rank that went on the longest, unless all stopped together.
  std::optional<int> join();
  /// Waits for the other ranks to close the group too, and closes its subgroups. Raises if the job
  /// has failed unnoticed.
  void close();
  /// Ends the job. The other ranks' message is "rank N " and then `cause`.
  void abort(const std::string& cause);

 private:
  ProcessGroup(const ProcessGroup& parent, std::vector<int> ranks, const std::string& label,
               Device device, std::chrono::milliseconds timeout);
  Supervisor& supervisor() const;
  /// Waits until the device has finished with the library, here and in all subgroups.
  void finish();
  /// Lets go of those libraries.
  void release();

  /// This process's place in the whole job.
  Placement placement_;
  std::vector<int> ranks_;
  int rank_;
  Device device_;
  bool is_subgroup_ = false;
  /// A forked child shares the group's sockets, and must not speak for its rank.
  OwningProcess owner_;
  Stream* side_stream_ = nullptr;
  std::shared_ptr<Supervisor> supervisor_;
  std::multimap<std::vector<int>, std::shared_ptr<ProcessGroup>> subgroups_;
};

/// Makes the group that wrappers and SyncBatchNorm use by default, and its GPU the current one.
std::shared_ptr<ProcessGroup> init_process_group(const GroupOptions& options = {});
/// Null until then.
std::shared_ptr<ProcessGroup> default_group();
void destroy_process_group();

}  // namespace mezzo::parallel

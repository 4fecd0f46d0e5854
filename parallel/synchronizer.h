#pragma once

#include "mezzo/optim/optimizer.h"
#include "mezzo/parallel/buffer_sync.h"
#include "mezzo/parallel/reducer.h"

namespace mezzo::parallel {

struct DistributedOptions {
  /// By default, the default group.
  std::shared_ptr<ProcessGroup> process_group;
  /// In MiB. A parameter is never split, so a bucket may be larger.
  double bucket_cap_mb = 25;
  /// bfloat16 or float16, to halve the traffic of float32 gradients.
  std::optional<DType> communication_dtype;
  /// By dotted name. Other buffers are broadcast or, without `broadcast_buffers`, local.
  std::map<std::string, BufferRule> buffer_rules;
  bool broadcast_buffers = true;
  /// Whether to check that all ranks have the same module, and give them rank 0's values.
  bool init_sync = true;
};

/// Keeps one rank's copy of a module the same as the others'. It is all of DistributedDataParallel
/// that does not depend on the module's type.
class Synchronizer {
 public:
  Synchronizer(std::shared_ptr<nn::Module> module, const DistributedOptions& options);
  Synchronizer(const Synchronizer&) = delete;
  Synchronizer& operator=(const Synchronizer&) = delete;

  /// `forward` calls the module.
  void run(const std::function<void()>& forward);

  /// Sets whether backward passes communicate, and returns the earlier setting.
  bool set_syncing(bool syncing);

  /// For a rank that has run out of inputs. Returns when all have, with the module, the optimizer
  /// and the scaler as they are on the rank that went on the longest. That rank is the result,
  /// unless all stopped together.
  std::optional<int> join(optim::Optimizer* optimizer = nullptr, amp::GradScaler* scaler = nullptr);

  std::vector<int64_t> bucket_bytes() const { return reducer_->bucket_bytes(); }

 private:
  void check_ranks_agree() const;
  void adopt_module(int root);
  /// Makes new buckets if parameters have been frozen, thawed, replaced or converted.
  void follow_parameters();
  /// Gives parameters that were added or replaced after wrapping the values of rank 0.
  void adopt_new_parameters(const Tensors& parameters);

  std::shared_ptr<nn::Module> module_;
  DistributedOptions options_;
  ProcessGroup& group_;
  BufferSync buffers_;
  /// Shared with the recordings that depend on it.
  std::shared_ptr<bool> syncing_ = std::make_shared<bool>(true);
  std::shared_ptr<Reducer> reducer_;
  /// What `reducer_` was made for.
  std::string bucketed_;
  /// The parameters as they were last seen, and a summary that is quick to compare.
  Tensors known_;
  std::vector<uint64_t> stamps_;
};

}  // namespace mezzo::parallel

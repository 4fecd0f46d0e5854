#pragma once

#include <map>
#include <set>

#include "mezzo/nn/module.h"
#include "mezzo/parallel/process_group.h"

namespace mezzo::parallel {

/// What a buffer becomes when gradients are averaged.
enum class BufferRule : uint8_t {
  /// Rank 0's values.
  kBroadcast,
  kAverage,
  /// Its old values, plus the changes that the forward passes of all ranks have made.
  kSum,
  /// Each rank keeps its own.
  kLocal
};

/// Keeps a module's buffers the same on all ranks. It acts after a backward pass, and not before a
/// forward one, so a model can be called many times in between.
class BufferSync {
 public:
  /// `rules` are by dotted name. Other buffers follow `fallback`.
  BufferSync(const nn::Module& module, std::map<std::string, BufferRule> rules,
             BufferRule fallback);

  /// Runs a forward pass, and notes what it does to the buffers.
  void watch(const std::function<void()>& forward);
  /// Every backward pass ends with one of these.
  void synchronize(ProcessGroup& group);
  void skip() { taped_forwards_ = 0; }
  /// Overwrites the buffers, the local ones aside, with `root`'s.
  void adopt(ProcessGroup& group, int root);

 private:
  struct Entry {
    std::string name;
    Tensor buffer;
    BufferRule rule;
  };

  std::vector<Entry> shared_buffers() const;
  /// For a summed buffer: this rank's changes since the last time.
  const Tensor& changes_to(const Entry& entry);
  Formula contribution(const Entry& entry, bool is_root);
  Formula outcome(const Entry& entry, const Tensor& total, const Tensor& senders);

  const nn::Module& module_;
  std::map<std::string, BufferRule> rules_;
  BufferRule fallback_;
  std::map<std::string, Tensor> changes_;
  /// Those that a forward pass has written on this rank.
  std::set<std::string> written_;
  int64_t taped_forwards_ = 0;
};

}  // namespace mezzo::parallel

#pragma once

#include <unordered_map>

#include "mezzo/autograd/hooks.h"
#include "mezzo/parallel/process_group.h"

namespace mezzo::parallel {

/// Averages gradients across ranks while a backward pass runs. Each `.grad` is a view of a bucket.
/// Buckets are sent in a fixed order, each as soon as all that the pass will bring it is there, so
/// a parameter that a rank does not use holds nothing up.
class Reducer : public autograd::GradientSink {
 public:
  struct Options {
    int64_t bucket_bytes = 0;
    /// A 16-bit type in which float32 buckets travel.
    std::optional<DType> communication_dtype;
    /// Off if layers communicate during the pass: buckets, which are ready earlier on a rank that
    /// skips a branch, must not change places with them.
    bool overlaps = true;
    /// Asked as a pass starts. While it says no, gradients only accumulate.
    std::function<bool()> should_reduce;
    std::function<void(bool reduced)> after_pass;
  };

  /// Becomes the sink of `parameters`, which are on one device and listed in the order of their
  /// use.
  static std::shared_ptr<Reducer> attach(std::shared_ptr<ProcessGroup> group,
                                         const Tensors& parameters, Options options);

  /// In the order in which they are sent.
  std::vector<int64_t> bucket_bytes() const;

  void begin(const Tensors& reached) override;
  void add(const Tensor& leaf, Tensor gradient) override;
  void finish() override;

 private:
  struct Slot {
    Tensor parameter;
    /// Its place in the bucket, and the handle of that which users get as `.grad`.
    Tensor place, grad;
    size_t bucket = 0;
    Tensor incoming;
    /// What this rank votes.
    bool has_gradient = false;
  };
  struct Bucket {
    Tensor vector;
    size_t first_slot = 0, end_slot = 0;
    /// How many gradients this pass may still bring.
    int64_t awaited = 0;
  };

  Reducer(std::shared_ptr<ProcessGroup> group, const Tensors& parameters, Options options);
  void add_bucket(const Tensors& parameters, bool is_last);
  Slot& slot_of(const Tensor& leaf) { return slots_[slot_by_leaf_.at(&leaf.impl())]; }

  void complete_next_bucket();
  std::optional<Formula> new_contents(Slot& slot);
  void write_votes(prim::MapEach& writes) const;
  void send(size_t bucket);
  void reduce(size_t bucket);
  void settle_missing_gradients();
  static void publish(Slot& slot);

  std::shared_ptr<ProcessGroup> group_;
  Options options_;
  std::vector<Slot> slots_;
  std::unordered_map<const TensorImpl*, size_t> slot_by_leaf_;
  std::vector<Bucket> buckets_;
  /// For each slot, at the end of the last bucket: not 0 if any rank has a gradient.
  Tensor votes_;

  bool reduces_ = false, used_side_stream_ = false;
  size_t next_bucket_ = 0;
};

}  // namespace mezzo::parallel

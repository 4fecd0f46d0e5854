#pragma once

#include "mezzo/core/tensor.h"

namespace mezzo {

/// The ranks or replicas among which a batch is divided. Through them a layer takes its statistics
/// over the whole batch.
class Peers {
 public:
  /// Those of the DataParallel or DistributedDataParallel that this thread is running, or null.
  static std::shared_ptr<Peers> current();
  /// The ranks of the default process group, or null.
  static std::shared_ptr<Peers> world();
  static void set_world(const std::shared_ptr<Peers>& peers);

  /// Sets this thread's peers for a while.
  class Scope {
   public:
    explicit Scope(std::shared_ptr<Peers> peers);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    std::shared_ptr<Peers> previous_;
  };

  virtual ~Peers() = default;

  /// Replaces `x` with its sum over all peers, each of which must make the same call. Off the tape.
  virtual void sum(const Tensor& x) = 0;
};

/// Leaves `x` alone where the batch is not divided.
void sum_over_peers(const Tensor& x);

}  // namespace mezzo

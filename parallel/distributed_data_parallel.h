#pragma once

#include "mezzo/nn/wrapper.h"
#include "mezzo/parallel/synchronizer.h"

namespace mezzo::parallel {

/// Trains a copy of a module in each rank of a process group. Backward passes leave the average of
/// the ranks' gradients in each `.grad`, so all ranks take the same steps, and skip the same ones.
template <class M>
class DistributedDataParallel : public nn::Wrapper {
 public:
  /// While one lives, backward passes only accumulate. When the forward pass ran does not matter.
  class [[nodiscard]] NoSync {
   public:
    explicit NoSync(Synchronizer& owner) : owner_(owner), outer_(owner.set_syncing(false)) {}
    NoSync(const NoSync&) = delete;
    NoSync& operator=(const NoSync&) = delete;
    ~NoSync() { owner_.set_syncing(outer_); }

   private:
    Synchronizer& owner_;
    bool outer_;
  };

  explicit DistributedDataParallel(const std::shared_ptr<M>& wrapped,
                                   const DistributedOptions& options = {})
      : module(register_module(kChildName, wrapped)), synchronizer_(wrapped, options) {}

  template <class... Arguments>
  auto forward(const Arguments&... arguments) {
    std::optional<decltype(module(arguments...))> result;
    synchronizer_.run([&] { result = module(arguments...); });
    return std::move(*result);
  }
  template <class... Arguments>
  auto operator()(const Arguments&... arguments) {
    return nn::call(*this, arguments...);
  }

  NoSync no_sync() { return NoSync(synchronizer_); }
  /// Where ranks may have unequal numbers of batches, each calls this after its last.
  void join(optim::Optimizer& optimizer, amp::GradScaler* scaler = nullptr) {
    synchronizer_.join(&optimizer, scaler);
  }

  nn::Child<M> module;

 private:
  Synchronizer synchronizer_;
};

}  // namespace mezzo::parallel

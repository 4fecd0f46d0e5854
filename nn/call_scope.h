#pragma once

#include "mezzo/amp/autocast.h"
#include "mezzo/autograd/observer.h"
#include "mezzo/nn/module.h"

namespace mezzo::nn {

/// What surrounds one call of a module: its casting policy, and its path for those who watch.
class CallScope {
 public:
  static bool paths_are_wanted();

  /// `policy` may be null.
  CallScope(const Module& module, const amp::Policy* policy);
  CallScope(const CallScope&) = delete;
  CallScope& operator=(const CallScope&) = delete;
  ~CallScope();

  /// Under a policy of float32 nothing would cast a 16-bit input, so this widens it.
  Tensor admit(const Tensor& input) const;

 private:
  std::optional<amp::Autocast> region_;
  bool widens_ = false;
  autograd::Observer* observer_;
  /// Set if anything wants the module's path.
  std::optional<ActivityScope> activity_;
};

}  // namespace mezzo::nn

#pragma once

#include "mezzo/amp/autocast.h"
#include "mezzo/autograd/observer.h"

namespace mezzo::nn {

/// Joins two parts of a dotted path, either of which may be empty.
std::string join_path(const std::string& head, const std::string& tail);

/// What surrounds one call of a module: its casting policy, and its path for those who watch.
class CallScope {
 public:
  static bool paths_are_wanted();

  /// Searches the tree below the module `from`. Each language has its own kind of module.
  using FindPath = std::optional<std::string> (*)(const void* wanted, const void* from);

  /// Without a `module`, the call gets no path. `policy` may be null too.
  CallScope(const void* module, FindPath find_path, const amp::Policy* policy);
  CallScope(const CallScope&) = delete;
  CallScope& operator=(const CallScope&) = delete;
  ~CallScope();

  /// Under a policy of float32 nothing would cast a 16-bit input, so this widens it.
  Tensor admit(const Tensor& input) const;

 private:
  std::optional<amp::Autocast> region_;
  bool widens_ = false;
  autograd::Observer* observer_ = nullptr;
  /// Set if anything wants the module's path.
  std::optional<ActivityScope> activity_;
};

}  // namespace mezzo::nn

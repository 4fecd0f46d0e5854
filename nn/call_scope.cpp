#include "mezzo/nn/call_scope.h"

namespace mezzo::nn {
namespace {

struct RunningModule {
  const void* module;
  CallScope::FindPath find_path;
  std::string path;
};

/// The modules that are running while paths are wanted, outermost first.
thread_local std::vector<RunningModule> running;

/// Through the nearest caller that holds the module; failing that, the caller's own path.
std::string path_of(const void* module, CallScope::FindPath find_path) {
  for (auto caller = running.rbegin(); caller != running.rend(); ++caller) {
    if (caller->find_path != find_path) continue;
    if (const auto rest = find_path(module, caller->module)) return join_path(caller->path, *rest);
  }
  return running.empty() ? "" : running.back().path;
}

}  // namespace

std::string join_path(const std::string& head, const std::string& tail) {
  return head.empty() || tail.empty() ? head + tail : head + '.' + tail;
}

bool CallScope::paths_are_wanted() {
  return autograd::Observer::current() != nullptr || origins_are_tracked();
}

CallScope::CallScope(const void* module, FindPath find_path, const amp::Policy* policy) {
  if (policy != nullptr) {
    region_.emplace(*policy);
    widens_ = policy->dtype() == kFloat32;
  }
  if (module == nullptr || !paths_are_wanted()) return;
  running.push_back({module, find_path, path_of(module, find_path)});
  const std::string& path = running.back().path;
  observer_ = autograd::Observer::current();
  activity_.emplace(Activity::kModule, path);
  if (observer_ != nullptr) observer_->enter_module(path);
}

CallScope::~CallScope() {
  if (activity_) running.pop_back();
  if (observer_ != nullptr) observer_->leave_module();
}

Tensor CallScope::admit(const Tensor& input) const {
  return widens_ && input.defined() && is_half(input.dtype()) ? input.to(kFloat32) : input;
}

}  // namespace mezzo::nn

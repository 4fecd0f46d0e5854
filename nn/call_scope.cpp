#include "mezzo/nn/call_scope.h"

namespace mezzo::nn {
namespace {

/// The modules that are running while paths are wanted, outermost first, with their paths.
thread_local std::vector<std::pair<const Module*, std::string>> running;

std::string joined(const std::string& head, const std::string& tail) {
  return head.empty() || tail.empty() ? head + tail : head + '.' + tail;
}

std::optional<std::string> path_to(const Module& wanted, const Module& from) {
  if (&wanted == &from) return "";
  for (const Member& member : from.members()) {
    if (!member.child) continue;
    if (const auto rest = path_to(wanted, *member.child)) return joined(member.name, *rest);
  }
  return std::nullopt;
}

/// Through the nearest caller that holds the module; failing that, the caller's own path.
std::string path_of(const Module& module) {
  for (auto caller = running.rbegin(); caller != running.rend(); ++caller) {
    if (const auto rest = path_to(module, *caller->first)) return joined(caller->second, *rest);
  }
  return running.empty() ? "" : running.back().second;
}

}  // namespace

bool CallScope::paths_are_wanted() {
  return autograd::Observer::current() != nullptr || origins_are_tracked();
}

CallScope::CallScope(const Module& module, const amp::Policy* policy)
    : observer_(autograd::Observer::current()) {
  if (policy != nullptr) {
    region_.emplace(*policy);
    widens_ = policy->dtype() == kFloat32;
  }
  if (!paths_are_wanted()) return;
  const std::string& path = running.emplace_back(&module, path_of(module)).second;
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

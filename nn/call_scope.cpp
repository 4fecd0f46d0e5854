#include "mezzo/nn/call_scope.h"

namespace mezzo::nn {
namespace {

/// The modules that are running under an observer, outermost first, with their paths.
thread_local std::vector<std::pair<const Module*, std::string>> running;

std::optional<std::string> path_to(const Module& wanted, const Module& from,
                                   const std::string& path) {
  if (&wanted == &from) return path;
  for (const Member& member : from.members()) {
    if (!member.child) continue;
    if (auto found =
            path_to(wanted, *member.child, path.empty() ? member.name : path + '.' + member.name))
      return found;
  }
  return std::nullopt;
}

/// Through the nearest caller that holds the module; failing that, the caller's own path.
std::string path_of(const Module& module) {
  for (auto caller = running.rbegin(); caller != running.rend(); ++caller) {
    if (auto found = path_to(module, *caller->first, caller->second)) return *found;
  }
  return running.empty() ? "" : running.back().second;
}

}  // namespace

CallScope::CallScope(const Module& module, const amp::Policy* policy)
    : observer_(autograd::Observer::current()) {
  if (policy != nullptr) {
    region_.emplace(*policy);
    widens_ = policy->dtype() == kFloat32;
  }
  if (observer_ != nullptr)
    observer_->enter_module(running.emplace_back(&module, path_of(module)).second);
}

CallScope::~CallScope() {
  if (observer_ == nullptr) return;
  running.pop_back();
  observer_->leave_module();
}

Tensor CallScope::admit(const Tensor& input) const {
  return widens_ && input.defined() && is_half(input.dtype()) ? input.to(kFloat32) : input;
}

}  // namespace mezzo::nn

#include "mezzo/nn/module.h"

#include <map>
#include <set>

#include "mezzo/autograd/engine.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/flag_watch.h"
#include "mezzo/nn/wrapper.h"

namespace mezzo::nn {
namespace {

std::string listed(const char* label, const std::vector<std::string>& keys) {
  std::string text;
  for (const std::string& key : keys) text += (text.empty() ? label : ", ") + key;
  return text;
}

/// The leading components, each with its dot, that all the keys have in common: "a.", "a.b.".
std::vector<std::string> shared_prefixes(const Named<Tensor>& state) {
  std::vector<std::string> prefixes;
  for (size_t end = 0; !state.empty() && end < state[0].first.size(); ++end) {
    if (state[0].first[end] != '.') continue;
    const std::string prefix = state[0].first.substr(0, end + 1);
    if (std::ranges::all_of(state, [&](const auto& x) { return x.first.starts_with(prefix); }))
      prefixes.push_back(prefix);
  }
  return prefixes;
}

/// Takes a prefix off all keys of `state`, or puts one on, if more of them then match `own`.
Named<Tensor> with_fitting_prefix(const Named<Tensor>& state, const Named<Tensor>& own) {
  const std::map<std::string, Tensor> wanted(own.begin(), own.end());
  const auto matches = [&](const Named<Tensor>& candidate) {
    return std::ranges::count_if(candidate,
                                 [&](const auto& x) { return wanted.contains(x.first); });
  };
  Named<Tensor> best = state;
  const auto consider = [&](size_t cut, const std::string& added) {
    Named<Tensor> renamed = state;
    for (auto& [name, value] : renamed) name.replace(0, cut, added);
    if (matches(renamed) > matches(best)) best = std::move(renamed);
  };
  for (const std::string& prefix : shared_prefixes(state)) consider(prefix.size(), "");
  for (const std::string& prefix : shared_prefixes(own)) consider(0, prefix);
  return best;
}

}  // namespace

Tensor Parameter(const Tensor& data, bool requires_grad) {
  Tensor parameter = data.detach();
  parameter.requires_grad_(requires_grad);
  parameter.impl().is_parameter = true;
  return parameter;
}

const Tensor& Module::register_parameter(const std::string& name, const Tensor& data) {
  const Tensor parameter = !data.defined() || data.impl().is_parameter ? data : Parameter(data);
  return set({name, Member::Kind::kParameter, parameter, nullptr, true, true}).tensor;
}

const Tensor& Module::register_buffer(const std::string& name, const Tensor& data,
                                      bool persistent) {
  return set({name, Member::Kind::kBuffer, data, nullptr, persistent, true}).tensor;
}

const Member* Module::find(const std::string& name) const {
  for (const Member& member : members_) {
    if (member.name == name) return &member;
  }
  return nullptr;
}

const Member& Module::set(Member member) {
  const std::string& name = member.name;
  MEZZO_CHECK_AS(ValueError, !name.empty() && name.find('.') == std::string::npos,
                 "a member's name must not be empty or contain a dot, but is '", name, "'");
  auto* slot = const_cast<Member*>(find(name));
  if (slot == nullptr) return members_.emplace_back(std::move(member));
  const bool is_child = member.kind == Member::Kind::kChild;
  const bool fits =
      slot->accepts != nullptr ? slot->accepts(member.child.get()) : !slot->pinned || !is_child;
  MEZZO_CHECK(
      fits, "'", name,
      "' is used by this module's C++ code, and can be replaced only by one of its own type");
  if (!slot->tensor.is(member.tensor) || slot->child != member.child) invalidate_recordings();
  member.pinned |= slot->pinned;
  if (member.accepts == nullptr) member.accepts = slot->accepts;
  return *slot = std::move(member);
}

void Module::remove(const std::string& name) {
  const Member* slot = find(name);
  MEZZO_CHECK(slot == nullptr || !slot->pinned, "'", name,
              "' is used by this module's C++ code, and cannot be removed");
  members_.remove_if([&](const Member& member) { return &member == slot; });
  invalidate_recordings();
}

void Module::each_tensor(const std::string& prefix, bool recurse, const Visit& visit) const {
  for (const auto kind : {Member::Kind::kParameter, Member::Kind::kBuffer}) {
    for (const Member& member : members_) {
      if (member.kind == kind && member.tensor.defined()) visit(prefix + member.name, member);
    }
  }
  for (const Member& member : members_) {
    if (recurse && member.child) member.child->each_tensor(prefix + member.name + '.', true, visit);
  }
}

Named<Tensor> Module::named(Member::Kind kind, bool recurse, bool remove_duplicate) const {
  Named<Tensor> found;
  std::set<const TensorImpl*> seen;
  each_tensor("", recurse, [&](const std::string& name, const Member& member) {
    if (member.kind == kind && (!remove_duplicate || seen.insert(&member.tensor.impl()).second))
      found.emplace_back(name, member.tensor);
  });
  return found;
}

Named<Tensor> Module::named_parameters(bool recurse, bool remove_duplicate) const {
  return named(Member::Kind::kParameter, recurse, remove_duplicate);
}
Named<Tensor> Module::named_buffers(bool recurse, bool remove_duplicate) const {
  return named(Member::Kind::kBuffer, recurse, remove_duplicate);
}

Tensors Module::parameters() const {
  Tensors found;
  for (auto& [name, parameter] : named_parameters()) found.push_back(std::move(parameter));
  return found;
}

Module& Module::get_submodule(const std::string& path) {
  if (path.empty()) return *this;
  const size_t dot = path.find('.');
  const Member* member = find(path.substr(0, dot));
  MEZZO_CHECK(member != nullptr && member->child, "get_submodule: there is no module '",
              path.substr(0, dot), "'");
  return member->child->get_submodule(dot == std::string::npos ? "" : path.substr(dot + 1));
}

Tensor Module::get_parameter(const std::string& path) {
  for (const auto& [name, parameter] : named_parameters(true, /*remove_duplicate=*/false)) {
    if (name == path) return parameter;
  }
  fail("get_parameter: there is no parameter '", path, "'");
}

void Module::apply(const std::function<void(Module&)>& visit) {
  for (const Member& member : members_) {
    if (member.child) member.child->apply(visit);
  }
  visit(*this);
}

Named<Tensor> Module::state_dict(const std::string& prefix, bool keep_vars) const {
  Named<Tensor> state;
  each_tensor(prefix, false, [&](const std::string& name, const Member& member) {
    if (member.persistent)
      state.emplace_back(name, keep_vars ? member.tensor : member.tensor.detach());
  });
  const bool wraps = dynamic_cast<const Wrapper*>(this) != nullptr;
  for (const Member& member : members_) {
    if (!member.child) continue;
    const bool is_wrapped = wraps && member.name == Wrapper::kChildName;
    std::ranges::move(
        member.child->state_dict(is_wrapped ? prefix : prefix + member.name + '.', keep_vars),
        std::back_inserter(state));
  }
  return state;
}

LoadReport Module::load_state_dict(const Named<Tensor>& state, bool strict) {
  const Named<Tensor> targets = state_dict(), sources = with_fitting_prefix(state, targets);
  std::map<std::string, Tensor> given(sources.begin(), sources.end());
  std::vector<std::pair<Tensor, Tensor>> copies;
  LoadReport report;
  for (const auto& [name, own] : targets) {
    const auto entry = given.extract(name);
    if (entry.empty()) {
      report.missing_keys.push_back(name);
      continue;
    }
    MEZZO_CHECK(entry.mapped().shape() == own.shape(), "load_state_dict: ", name, " has shape ",
                entry.mapped().shape(), ", but the module's has ", own.shape());
    copies.emplace_back(own, entry.mapped());
  }
  for (const auto& [name, value] : sources) {
    if (given.contains(name)) report.unexpected_keys.push_back(name);
  }
  const std::string problems =
      listed("; missing: ", report.missing_keys) + listed("; unexpected: ", report.unexpected_keys);
  MEZZO_CHECK(problems.empty() || (!strict && !copies.empty()),
              "load_state_dict: ", strict ? "the keys do not match" : "no key matches", problems);
  for (const auto& [own, value] : copies) copy(own, value);
  return report;
}

bool Module::is_training() const {
  watch_flag(training_, /*reading=*/true);
  return *training_;
}

void Module::set_training(bool training) {
  watch_flag(training_, /*reading=*/false);
  *training_ = training;
}

void Module::train(bool training) {
  set_training(training);
  for (const Member& member : members_) {
    if (member.child) member.child->train(training);
  }
}

void Module::transform(const std::function<Tensor(const Tensor&)>& convert) {
  each_tensor("", true, [&](const std::string& /*name*/, const Member& member) {
    const Tensor& tensor = member.tensor;
    const Tensor converted = convert(tensor);
    if (converted.is(tensor)) return;
    const Tensor grad = tensor.grad().defined() ? convert(tensor.grad()) : Tensor();
    tensor.set_data(converted);
    tensor.set_grad(grad);
  });
}

void Module::to(Device device) {
  transform([device](const Tensor& x) { return on_device(x, device); });
}

void Module::to(DType dtype) {
  MEZZO_CHECK_AS(ValueError, is_floating(dtype),
                 "to: a module's dtype must be floating-point, but is ", dtype);
  transform([dtype](const Tensor& x) { return is_floating(x.dtype()) ? cast(x, dtype) : x; });
}

void Module::zero_grad(bool set_to_none) { autograd::zero_grad(parameters(), set_to_none); }

void Module::requires_grad_(bool required) {
  for (const Tensor& parameter : parameters()) parameter.requires_grad_(required);
}

}  // namespace mezzo::nn

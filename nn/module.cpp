#include "mezzo/nn/module.h"

#include <map>
#include <set>

#include "mezzo/autograd/engine.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/flag_watch.h"
#include "mezzo/nn/call_scope.h"
#include "mezzo/nn/wrapper.h"

namespace mezzo::nn {
namespace {

std::string listed(const char* label, const std::vector<std::string>& keys) {
  std::string text;
  for (const std::string& key : keys) text += (text.empty() ? label : ", ") + key;
  return text;
}

/// Takes a wrapper's prefix off all keys of `state`, or puts it on, where only one side has it.
Named<Tensor> with_fitting_prefix(Named<Tensor> state, const Named<Tensor>& own) {
  const std::string prefix = concat(Wrapper::kChildName, '.');
  const auto has_prefix = [&](const auto& entry) { return entry.first.starts_with(prefix); };
  if (std::ranges::all_of(state, has_prefix) && std::ranges::none_of(own, has_prefix)) {
    for (auto& [name, value] : state) name.erase(0, prefix.size());
  } else if (std::ranges::none_of(state, has_prefix) && !own.empty() &&
             std::ranges::all_of(own, has_prefix)) {
    for (auto& [name, value] : state) name.insert(0, prefix);
  }
  return state;
}

template <class T>
std::vector<T> without_names(Named<T> named) {
  std::vector<T> values;
  values.reserve(named.size());
  for (auto& [name, value] : named) values.push_back(std::move(value));
  return values;
}

}  // namespace

Tensor Parameter(const Tensor& data, bool requires_grad) {
  Tensor parameter = data.detach();
  parameter.requires_grad_(requires_grad);
  parameter.impl().is_parameter = true;
  parameter.impl().is_unchecked = false;
  return parameter;
}

Module::Module(Module&& other) noexcept
    : members_(std::move(other.members_)),
      training_(std::move(other.training_)),
      interception_(std::move(other.interception_)),
      recipe_(std::move(other.recipe_)),
      address_(std::move(other.address_)) {
  *address_ = this;
}

const Tensor& Module::register_parameter(const std::string& name, const Tensor& data,
                                         bool requires_grad) {
  const Tensor parameter =
      !data.defined() || data.impl().is_parameter ? data : Parameter(data, requires_grad);
  return set_tensor({name, Member::Kind::kParameter, parameter});
}

const Tensor& Module::register_buffer(const std::string& name, const Tensor& data,
                                      bool persistent) {
  return set_tensor({name, Member::Kind::kBuffer, data, nullptr, persistent});
}

const Member* Module::find(const std::string& name) const {
  for (const Member& member : members_) {
    if (member.name == name) return &member;
  }
  return nullptr;
}

const Member& Module::insert(Member member) {
  const std::string& name = member.name;
  MEZZO_CHECK_AS(ValueError, !name.empty() && name.find('.') == std::string::npos,
                 "a member's name must not be empty or contain a dot, but is '", name, "'");
  MEZZO_CHECK_AS(ValueError, find(name) == nullptr, "the module has a member '", name,
                 "' already; give each its own name");
  if (member.child && member.child->parent_.expired()) member.child->parent_ = address_;
  const Member& slot = members_.emplace_back(std::move(member));
  if (delegate_) delegate_->follow_member(slot);
  return slot;
}

const Tensor& Module::set_tensor(Member member) {
  auto* slot = const_cast<Member*>(find(member.name));
  if (slot == nullptr || slot->kind == Member::Kind::kChild)
    return insert(std::move(member)).tensor;
  if (!slot->tensor.is(member.tensor)) invalidate_recordings();
  *slot = std::move(member);
  if (delegate_) delegate_->follow_member(*slot);
  return slot->tensor;
}

void Module::replace_module(const std::string& name, std::shared_ptr<Module> child) {
  auto* slot = const_cast<Member*>(find(name));
  MEZZO_CHECK(slot != nullptr && slot->kind == Member::Kind::kChild,
              "replace_module: there is no module '", name, "'");
  MEZZO_CHECK(slot->accepts(child.get()), "replace_module: '", name,
              "' can be replaced only by one of its own type");
  if (child->parent_.expired()) child->parent_ = address_;
  slot->child = std::move(child);
  invalidate_recordings();
  if (delegate_) delegate_->follow_member(*slot);
}

std::list<Member>& Delegate::members_of(Module& module) { return module.members_; }
bool& Delegate::training_of(Module& module) { return *module.training_; }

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

Tensors Module::parameters(bool recurse) const { return without_names(named_parameters(recurse)); }
Tensors Module::buffers(bool recurse) const { return without_names(named_buffers(recurse)); }

Named<Module*> Module::named_children() const {
  Named<Module*> found;
  for (const Member& member : members_) {
    if (member.child) found.emplace_back(member.name, member.child.get());
  }
  return found;
}

Named<Module*> Module::named_modules(bool include_self) const {
  Named<Module*> found;
  std::set<const Module*> seen;
  const auto descend = [&](const auto& self, const std::string& path, Module* module) -> void {
    if (!seen.insert(module).second) return;
    if (include_self || module != this) found.emplace_back(path, module);
    for (const auto& [name, child] : module->named_children())
      self(self, join_path(path, name), child);
  };
  descend(descend, "", const_cast<Module*>(this));
  return found;
}

std::vector<Module*> Module::children() const { return without_names(named_children()); }
std::vector<Module*> Module::modules(bool include_self) const {
  return without_names(named_modules(include_self));
}

bool Module::shares_statistics() const {
  return std::ranges::any_of(members_, [](const Member& member) {
    return member.child && member.child->shares_statistics();
  });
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
  MEZZO_CHECK(problems.empty() || !strict, "load_state_dict: the keys do not match", problems);
  if (copies.empty() && !problems.empty())
    warn("load_state_dict: no key matches, so nothing was loaded");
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
  if (delegate_) delegate_->follow_training(training);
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

void Module::to(Device device, DType dtype) {
  to(dtype);
  to(device);
}

void Module::zero_grad(bool set_to_none) { autograd::zero_grad(parameters(), set_to_none); }

void Module::requires_grad_(bool required) {
  for (const Tensor& parameter : parameters()) parameter.requires_grad_(required);
}

}  // namespace mezzo::nn

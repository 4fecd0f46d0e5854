#include "mezzo/optim/optimizer.h"

#include <set>

#include "mezzo/amp/autocast.h"
#include "mezzo/amp/half_copy.h"
#include "mezzo/autograd/engine.h"
#include "mezzo/autograd/tape.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/map.h"
#include "mezzo/core/origin.h"
#include "mezzo/core/recorder.h"
#include "mezzo/core/shards.h"
#include "mezzo/core/views.h"

namespace mezzo::optim {

namespace {

using Kind = UpdateRule::Symbol::Kind;

/// The tensors behind a rule's symbols, for one parameter.
struct Bindings {
  Tensor parameter, gradient, step, prepared;
  Tensors states, coefficients, factors, sums;

  const Tensor& operator[](const UpdateRule::Symbol& symbol) const {
    switch (symbol.kind) {
      case Kind::kParameter:
        return parameter;
      case Kind::kGradient:
        return gradient;
      case Kind::kStep:
        return step;
      case Kind::kState:
        return states[symbol.index];
      case Kind::kCoefficient:
        return coefficients[symbol.index];
      case Kind::kSum:
        return sums[symbol.index];
      case Kind::kPrepared:
        return prepared;
      default:
        return factors[symbol.index];
    }
  }

  Formula formula(const UpdateRule& rule, const Program* program, DType compute) const {
    Operands operands(rule.symbols().size());
    for (size_t i = 0; i < operands.size(); ++i) {
      if (program->reads(i)) operands[i] = (*this)[rule.symbols()[i]];
    }
    return {program, compute, std::move(operands)};
  }
};

Tensors elements_of(const Tensor& vector) {
  Tensors elements;
  for (int64_t i = 0; i < vector.numel(); ++i) elements.push_back(views::select(vector, 0, i));
  return elements;
}

/// Makes a state, or brings one that a user or a checkpoint supplied to its parameter's device.
const Tensor& ready(Tensor& state, const Tensor& model, DType dtype, double initial) {
  if (!state.defined()) {
    state = empty_like(model, dtype);
    fill(state, initial);
  }
  MEZZO_CHECK(state.shape() == model.shape(), "the optimizer holds a state of shape ",
              state.shape(), " where ", model.shape(), " is needed");
  if (state.dtype() != dtype || state.device() != model.device())
    state = on_device(cast(state, dtype), model.device());
  return state;
}

/// With room for one more.
Tensors starting_with(const Tensor& first, const Tensors& rest) {
  Tensors all;
  all.reserve(rest.size() + 2);
  all.push_back(first);
  all.insert(all.end(), rest.begin(), rest.end());
  return all;
}

Tensor empty_state(const std::string& name, const Tensor& parameter) {
  const DType wide = compute_type(parameter.dtype());
  if (name == "step") return empty({}, kFloat32, parameter.device());
  if (name == "mu_product") return empty({}, wide, parameter.device());
  if ((name == "row_var" || name == "col_var") && parameter.dim() >= 2) {
    const int averaged = parameter.dim() - (name == "row_var" ? 1 : 2);
    return empty(parameter.shape().with(averaged, 1), wide, parameter.device());
  }
  return empty_like(parameter, wide);
}

/// The work of one step on one device.
struct Launches {
  Device device;
  prim::MapEach counts, updates;
  std::vector<prim::Reduce> sums;
};

Launches& launches_for(std::vector<Launches>& all, const Tensor& parameter) {
  const auto found = std::ranges::find(all, parameter.device(), &Launches::device);
  return found != all.end() ? *found : all.emplace_back(Launches{parameter.device()});
}

}  // namespace

struct Optimizer::Group {
  struct DeviceCoefficients {
    Tensor vector;
    Tensors elements;
    std::vector<double> holds;
  };

  Definition definition;
  Options defaults;
  ParamGroup settings;
  /// The rule, and the options that it was made from.
  UpdateRule rule;
  UpdateRule::Programs programs;
  Options::Values rule_options;
  std::vector<DeviceCoefficients> uploaded;

  void follow_options() {
    if (programs.update != nullptr && rule_options == settings.options.values()) return;
    for (const auto& [name, value] : settings.options.values()) {
      MEZZO_CHECK_AS(ValueError, defaults.values().contains(name) || name == "initial_lr",
                     "the optimizer has no option '", name, "'");
    }
    UpdateRule fresh;
    programs = fresh.compile(definition(settings.options, fresh));
    rule = std::move(fresh);
    rule_options = settings.options.values();
  }

  /// Outside any recording: replays read the same memory, and upload before they start.
  const Tensors& coefficients_on(Device device) {
    const Recorder::Scope unrecorded(nullptr);
    const std::vector<double>& values = rule.coefficients();
    for (DeviceCoefficients& known : uploaded) {
      if (known.vector.device() != device || known.holds.size() != values.size()) continue;
      if (known.holds != values) copy(known.vector, tensor(known.holds = values));
      return known.elements;
    }
    const Tensor vector = tensor(values, device);
    return uploaded.emplace_back(DeviceCoefficients{vector, elements_of(vector), values}).elements;
  }

  Tensor prepare(const Bindings& bound, State& state, Launches& launches) const {
    const amp::Autocast exact{amp::Policy(kFloat32)};
    const Tensor& parameter = bound.parameter;
    const auto state_named = [&](const std::string& name, const Shape& shape) {
      const Tensor model = parameter.alias({shape, contiguous_strides(shape)});
      return ready(state[name], model, compute_type(parameter.dtype()), 0);
    };
    const auto store_later = [&](const Tensor& target, const Tensor& value) {
      launches.updates.maps.push_back({value_of(value), {target}});
    };
    return rule.preparation()({parameter.detach(), bound.gradient.detach(), bound.step,
                               bound.coefficients, state_named, store_later});
  }

  /// Adds the work for one parameter, and returns whether that refreshes a 16-bit copy. The group's
  /// parameters share `bound`, and so its coefficients and its memory.
  bool plan(const Tensor& parameter, State& state, Launches& launches, Bindings& bound) {
    MEZZO_CHECK((programs.terms == nullptr && !rule.preparation()) || !shard_of(parameter),
                "this optimizer looks at each parameter as a whole, so it cannot update those of ",
                "fully_shard; use one that treats elements alone, such as AdamW or SGD");
    const DType wide = compute_type(parameter.dtype());
    if (!bound.parameter.defined() || bound.parameter.device() != launches.device) {
      bound.coefficients = coefficients_on(launches.device);
      if (const Tensor& rate = settings.rate; rate.defined())
        bound.coefficients[rule.rate_index()] = rate.alias({{}, {}, rate.layout().offset});
    }
    bound.parameter = parameter;
    bound.gradient = parameter.grad();
    for (Tensors* own : {&bound.states, &bound.factors, &bound.sums}) own->clear();
    if (programs.count != nullptr) {
      for (size_t i = 0; i < rule.factor_count(); ++i)
        bound.factors.push_back(empty({}, wide, launches.device));
      for (const auto& [index, factor] : rule.running_factors())
        bound.factors[index] =
            ready(state[factor.first], bound.coefficients[0], wide, factor.second);
      bound.step = ready(state["step"], bound.coefficients[0], kFloat32, 0);
      launches.counts.maps.push_back({bound.formula(rule, programs.count, kFloat64),
                                      starting_with(bound.step, bound.factors)});
    }
    for (const auto& [name, initial] : rule.states())
      bound.states.push_back(ready(state[name], parameter, wide, initial));
    if (rule.preparation()) bound.prepared = prepare(bound, state, launches);
    if (programs.terms != nullptr) {
      for (size_t i = 0; i < rule.sum_count(); ++i)
        bound.sums.push_back(empty(Shape::filled(parameter.dim(), 1), wide, launches.device));
      launches.sums.push_back({prim::Reduction::kSum, bound.formula(rule, programs.terms, wide),
                               parameter.shape(), bound.sums});
    }
    Tensors outputs = starting_with(parameter, bound.states);
    const Tensor half_copy = amp::fresh_half_copy(parameter);
    if (half_copy.defined()) outputs.push_back(half_copy);
    const Program* program = half_copy.defined() ? programs.update_with_copy : programs.update;
    launches.updates.maps.push_back({bound.formula(rule, program, wide), std::move(outputs)});
    return half_copy.defined();
  }
};

/// Lets a replay follow new rates. Options that change the arithmetic itself need a new recording.
class Optimizer::Watch : public HostState {
 public:
  Watch(std::shared_ptr<Group> group, Device device)
      : group_(std::move(group)), programs_(group_->programs), device_(device) {}

  bool holds() const override {
    group_->follow_options();
    return group_->programs == programs_;
  }
  void before_replay() override { group_->coefficients_on(device_); }

 private:
  std::shared_ptr<Group> group_;
  UpdateRule::Programs programs_;
  Device device_;
};

Optimizer::Optimizer(Definition definition, Options defaults)
    : definition_(definition), defaults_(std::move(defaults)) {
  defaults_.complete(
      {{"applied_schedule", std::array{0.0, std::numeric_limits<double>::infinity()}}});
}

void Optimizer::add_param_group(ParamGroup group) {
  std::set<const TensorImpl*> seen;
  for (const Tensor& parameter : group.params) {
    MEZZO_CHECK_AS(ValueError, is_leaf(parameter), "an optimizer can update only leaf tensors");
    MEZZO_CHECK_AS(ValueError, !states_.contains(&parameter.impl()), "a parameter of shape ",
                   parameter.shape(), " is in more than one group");
  }
  // A tied parameter that is listed twice is still updated once.
  std::erase_if(group.params, [&](const Tensor& x) { return !seen.insert(&x.impl()).second; });
  group.options.complete(defaults_);
  const auto added = std::make_shared<Group>(Group{definition_, defaults_, std::move(group)});
  added->follow_options();
  for (const TensorImpl* parameter : seen) states_[parameter];
  if (!groups_.empty()) invalidate_recordings();
  groups_.push_back(added);
  if (sharding_) sharding_->assign(added->settings.params);
}

void Optimizer::clear_groups() {
  if (!groups_.empty()) invalidate_recordings();
  groups_.clear();
  states_.clear();
}

ParamGroup& Optimizer::group(size_t index) {
  MEZZO_CHECK_AS(IndexError, index < groups_.size(), "the optimizer has no group ", index);
  return groups_[index]->settings;
}

void Optimizer::follow_applied_steps(double warmup_steps, double total_steps) {
  const std::array steps = {warmup_steps, total_steps};
  defaults_.set("applied_schedule", steps);
  for (const auto& group : groups_) group->settings.options.set("applied_schedule", steps);
}

void Optimizer::set_lr(double lr) {
  for (const auto& group : groups_) group->settings.options.set("lr", lr);
}

Optimizer::State& Optimizer::state(const Tensor& parameter) {
  const auto found = states_.find(&parameter.impl());
  MEZZO_CHECK_AS(ValueError, found != states_.end(),
                 "this tensor is not one of the optimizer's parameters");
  return found->second;
}

std::vector<std::string> Optimizer::state_names(size_t group) {
  Group& own = *groups_.at(group);
  own.follow_options();
  return own.rule.state_names();
}

void Optimizer::set_state(const Tensor& parameter, State state) {
  State& own = this->state(parameter);
  own = owns(parameter) ? std::move(state) : State();
  invalidate_recordings();
}

void Optimizer::set_sharding(std::shared_ptr<Sharding> sharding) {
  sharding_ = std::move(sharding);
  sharding_->assign(parameters());
  for (const Tensor& parameter : parameters()) set_state(parameter, state(parameter));
}

Tensors Optimizer::parameters() const {
  Tensors all;
  for (const auto& group : groups_)
    all.insert(all.end(), group->settings.params.begin(), group->settings.params.end());
  return all;
}

void Optimizer::zero_grad(bool set_to_none) { autograd::zero_grad(parameters(), set_to_none); }

void Optimizer::step_unless(const Tensor& overflow) {
  const ActivityScope activity(Activity::kStep, "Optimizer.step");
  std::vector<Launches> all;
  Tensors with_fresh_copies;
  for (const auto& group : groups_) {
    group->follow_options();
    Bindings bound;
    for (const Tensor& parameter : group->settings.params) {
      if (!parameter.grad().defined() || !owns(parameter)) continue;
      if (Recorder* recorder = Recorder::current())
        recorder->watch<Watch>(group.get(), group, parameter.device());
      if (group->plan(parameter, state(parameter), launches_for(all, parameter), bound))
        with_fresh_copies.push_back(parameter);
    }
  }
  for (Launches& launches : all) {
    launches.counts.unless = launches.updates.unless =
        overflow.defined() ? on_device(overflow, launches.device) : overflow;
    if (!launches.counts.maps.empty()) dispatch(std::move(launches.counts));
    // These run in a skipped step too, but nothing then reads them.
    for (prim::Reduce& sums : launches.sums) dispatch(std::move(sums));
    dispatch(std::move(launches.updates));
  }
  for (const Tensor& parameter : with_fresh_copies) amp::mark_half_copy_fresh(parameter);
  if (sharding_) sharding_->share();
  note_milestone(Milestone::kUpdateEnds);
}

Optimizer::State copy_of_state(const Tensor& parameter, const Optimizer::State& saved) {
  Optimizer::State state;
  for (const auto& [name, value] : saved) {
    const Tensor fresh = empty_state(name, parameter);
    MEZZO_CHECK_AS(ValueError, value.shape() == fresh.shape(), "load_state_dict: the saved ", name,
                   " has shape ", value.shape(), " where ", fresh.shape(), " is needed");
    copy(fresh, value);
    state[name] = fresh;
  }
  return state;
}

}  // namespace mezzo::optim

#pragma once

#include <limits>

#include "mezzo/amp/grad_scaler.h"
#include "mezzo/optim/options.h"
#include "mezzo/optim/update_rule.h"

namespace mezzo::optim {

struct ParamGroup {
  Tensors params;
  /// Those that are left out take the optimizer's defaults.
  Options options;
  /// Optional: one element beside the parameters, which the device reads in place of "lr".
  Tensor rate;
};

/// Divides the parameters among processes, each of which keeps state for its own and updates them.
class Sharding {
 public:
  virtual ~Sharding() = default;
  /// Finds owners for those of `parameters` that have none yet.
  virtual void assign(const Tensors& parameters) = 0;
  virtual bool owns(const Tensor& parameter) const = 0;
  /// Gives every process the values that the owners hold.
  virtual void share() = 0;
};

/// The fused update that all optimizers share. Step counts, rates and the decision to skip live on
/// the device, and the kernel that writes a parameter refreshes its 16-bit copy too.
class Optimizer : public amp::Steppable {
 public:
  /// Returns a parameter's new value. It raises for options that make no sense.
  using Definition = Expr (*)(const Options& options, UpdateRule& rule);
  /// Under PyTorch's names, such as "step" and "exp_avg". Made by the first step.
  using State = std::map<std::string, Tensor>;

  Optimizer(Definition definition, Options defaults);
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;

  /// Raises for an option that the optimizer does not have.
  void add_param_group(ParamGroup group);
  /// Drops every group, with its state.
  void clear_groups();
  size_t group_count() const { return groups_.size(); }
  ParamGroup& group(size_t index);
  const Options& defaults() const { return defaults_; }
  double lr(size_t group_index = 0) { return group(group_index).options.number("lr"); }
  /// Sets the learning rate of every group.
  void set_lr(double lr);
  /// Scales every group's rate by a schedule that the device works out from the steps that were
  /// applied, leaving out skipped ones: a linear warm-up, then a cosine to 0 at `total_steps`.
  void follow_applied_steps(double warmup_steps,
                            double total_steps = std::numeric_limits<double>::infinity());

  State& state(const Tensor& parameter);
  /// What a step keeps for each parameter of a group, under its present options.
  std::vector<std::string> state_names(size_t group);
  /// Replaces a state, in a way that captured steps notice.
  void set_state(const Tensor& parameter, State state);
  Tensors parameters() const override;
  /// Drops the state of the parameters that others own, now and whenever it is set.
  void set_sharding(std::shared_ptr<Sharding> sharding);
  bool is_sharded() const { return sharding_ != nullptr; }
  bool owns(const Tensor& parameter) const { return !sharding_ || sharding_->owns(parameter); }

  void zero_grad(bool set_to_none = true);
  void step() { step_unless({}); }

  void step_unless(const Tensor& overflow) override;

 private:
  struct Group;
  class Watch;

  Definition definition_;
  Options defaults_;
  /// Shared with the recordings that depend on them.
  std::vector<std::shared_ptr<Group>> groups_;
  std::map<const TensorImpl*, State> states_;
  std::shared_ptr<Sharding> sharding_;
};

/// A copy of a saved state, placed and laid out as a step would have left it for `parameter`.
Optimizer::State copy_of_state(const Tensor& parameter, const Optimizer::State& saved);

}  // namespace mezzo::optim

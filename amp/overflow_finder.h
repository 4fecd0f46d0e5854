#pragma once

#include <map>
#include <optional>
#include <set>

#include "mezzo/autograd/observer.h"
#include "mezzo/capture/step_cache.h"

namespace mezzo::amp {

/// The first op whose result was not finite.
struct Overflow {
  /// A dotted path from the outermost module that was called; empty outside any module.
  std::string module;
  std::string op;
  /// "forward" or "backward".
  std::string phase;
  std::string detail;
};

struct OverflowReport {
  std::optional<Overflow> first;
  /// Modules that passed on a float16 gradient wholly below the type's normal range, with the
  /// largest magnitude in it. A higher loss scale, or bfloat16, keeps such gradients.
  std::map<std::string, double> underflows;

  std::string text() const;
};

/// Watches the training steps that this thread runs while it lives. It waits for the device after
/// every op, and captured steps run eagerly. It passes over two things that are no fault: the minus
/// infinities of a mask, and a backward overflow that a loss scale of 1 would not have.
class OverflowFinder : autograd::Observer {
 public:
  const OverflowReport& report() const { return report_; }

 private:
  void on_forward(const autograd::Node& node, std::span<const Tensor> inputs,
                  std::span<const Tensor> outputs) override;
  void on_backward(const autograd::Node& node, const Tensor& grad) override;
  void enter_module(const std::string& name) override { modules_.push_back(name); }
  void leave_module() override { modules_.pop_back(); }

  bool is_mask(const Tensor& input) const;
  void try_backward_unscaled(const Tensor& loss);

  EagerScope eager_;
  OverflowReport report_;
  std::vector<std::string> modules_;
  /// By the node's order.
  std::map<uint64_t, std::string> module_of_node_;
  std::map<const TensorImpl*, Tensor> leaves_;
  /// The storages that hold a mask's infinities.
  std::set<uint64_t> masked_;
  /// Whether the latest loss was scaled, and whether the pass in hand is the trial without that.
  bool scaled_ = false, in_trial_ = false;
};

}  // namespace mezzo::amp

#pragma once

#include <span>
#include <utility>

#include "mezzo/autograd/node.h"
#include "mezzo/core/origin.h"

namespace mezzo::autograd {

/// Sees each op that this thread puts on the tape, and each that it differentiates, while it lives.
class Observer {
 public:
  static Observer*& current();

  Observer() : outer_(std::exchange(current(), this)) {}
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  virtual ~Observer() { current() = outer_; }

  /// `inputs` are those that can have a gradient. Any tensor may be undefined.
  virtual void on_forward(const Node& node, std::span<const Tensor> inputs,
                          std::span<const Tensor> outputs) = 0;
  /// `grad` is what the node passes to one of its inputs, in that input's dtype.
  virtual void on_backward(const Node& node, const Tensor& grad) = 0;

  /// Called around each module that runs, outermost first. `name` is its dotted path.
  virtual void enter_module(const std::string& name) = 0;
  virtual void leave_module() = 0;

 private:
  Observer* outer_;
};

/// The forward op that made a node, if origins were tracked then and it can still run.
SharedOrigin origin_of(const Node& node);

}  // namespace mezzo::autograd

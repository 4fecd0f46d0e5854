#pragma once

#include <functional>

#include "mezzo/core/tensor.h"

namespace mezzo::optim {

struct LBFGSOptions {
  double lr = 1;
  /// For one step: iterations, and calls of the closure, which by default are a quarter more.
  int64_t max_iter = 20;
  std::optional<int64_t> max_eval;
  double tolerance_grad = 1e-7, tolerance_change = 1e-9;
  int64_t history_size = 100;
  /// Searches along each direction, in place of going as far as `lr` says.
  bool strong_wolfe = false;
};

/// Vectors hold the elements of all parameters, one after another.
struct LBFGSState {
  int64_t evaluations = 0, iterations = 0;
  /// The last move, and the gradient and loss before it.
  Tensor direction;
  double distance = 0;
  Tensor gradient;
  double loss = 0;
  /// Recent changes of the gradient, the moves that made them, and 1 over their dot products.
  Tensors gradient_changes, moves;
  std::vector<double> inverse_curvatures;
  /// The inverse Hessian starts as this multiple of the identity.
  double scale = 1;
};

/// The limited-memory BFGS method (Liu and Nocedal, 1989). It waits for the device at each
/// decision.
class LBFGS {
 public:
  /// Clears the gradients, works out the loss and its gradients, and returns the loss.
  using Closure = std::function<double()>;

  explicit LBFGS(Tensors params, const LBFGSOptions& options = {})
      : options(options), params_(std::move(params)) {}

  void zero_grad(bool set_to_none = true);
  /// Returns the loss before the step.
  double step(const Closure& closure);

  LBFGSOptions options;
  LBFGSState state;

 private:
  Tensor flat_gradient() const;
  void move(double distance) const;
  void remember(const Tensor& gradient);
  Tensor direction_for(const Tensor& gradient) const;

  Tensors params_;
};

}  // namespace mezzo::optim

#include "mezzo/optim/lbfgs.h"

#include <cmath>

#include "mezzo/autograd/engine.h"
#include "mezzo/autograd/grad_mode.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/shards.h"
#include "mezzo/ops/arithmetic.h"
#include "mezzo/ops/creation.h"
#include "mezzo/ops/join.h"
#include "mezzo/ops/math.h"
#include "mezzo/ops/reduction.h"
#include "mezzo/ops/view.h"
#include "mezzo/optim/line_search.h"

namespace mezzo::optim {
namespace {

/// Not a GEMM, which autocast or TF32 would round.
Tensor inner_product(const Tensor& a, const Tensor& b) { return sum(a * b); }
double largest_of(const Tensor& x) { return amax(abs(x)).item<double>(); }

}  // namespace

void LBFGS::zero_grad(bool set_to_none) { autograd::zero_grad(params_, set_to_none); }

Tensor LBFGS::flat_gradient() const {
  Tensors parts;
  for (const Tensor& x : params_) {
    parts.push_back(x.grad().defined() ? reshape_for_reading(x.grad(), {x.numel()})
                                       : zeros({x.numel()}, x.dtype(), x.device()));
  }
  return cat(parts);
}

void LBFGS::move(double distance) const {
  int64_t start = 0;
  for (const Tensor& x : params_) {
    add_(x, state.direction.narrow(0, start, x.numel()).view(x.shape()), distance);
    start += x.numel();
  }
}

void LBFGS::remember(const Tensor& gradient) {
  const Tensor change = gradient - state.gradient, last_move = state.direction * state.distance;
  const auto curvature = inner_product(change, last_move).item<double>();
  if (!(curvature > 1e-10)) return;
  state.gradient_changes.push_back(change);
  state.moves.push_back(last_move);
  state.inverse_curvatures.push_back(1 / curvature);
  state.scale = curvature / inner_product(change, change).item<double>();
  if (std::ssize(state.moves) <= options.history_size) return;
  const auto forget = [](auto& history) { history.erase(history.begin()); };
  forget(state.gradient_changes);
  forget(state.moves);
  forget(state.inverse_curvatures);
}

/// The two-loop recursion.
Tensor LBFGS::direction_for(const Tensor& gradient) const {
  const size_t count = state.moves.size();
  Tensors shares(count);
  Tensor direction = -gradient;
  for (size_t i = count; i-- > 0;) {
    shares[i] = inner_product(state.moves[i], direction) * state.inverse_curvatures.at(i);
    direction = addcmul(direction, shares[i], state.gradient_changes.at(i), -1);
  }
  direction = direction * state.scale;
  for (size_t i = 0; i < count; ++i) {
    const Tensor taken =
        inner_product(state.gradient_changes[i], direction) * state.inverse_curvatures[i];
    direction = addcmul(direction, shares[i] - taken, state.moves[i]);
  }
  return direction;
}

double LBFGS::step(const Closure& closure) {
  for (const Tensor& x : params_)
    MEZZO_CHECK(!shard_of(x), "LBFGS: it cannot update the parameters of fully_shard");
  const NoGradGuard no_grad;
  const int64_t max_eval = options.max_eval.value_or(options.max_iter * 5 / 4);
  int64_t evaluations = 0;
  const auto evaluate = [&] {
    ++evaluations;
    ++state.evaluations;
    const double loss = [&] {
      const GradModeGuard taping(true);
      return closure();
    }();
    return LinePoint{.loss = loss, .gradient = flat_gradient()};
  };
  const auto slope_of = [&](const LinePoint& point) {
    return inner_product(point.gradient, state.direction).item<double>();
  };

  LinePoint here = evaluate();
  const double first_loss = here.loss;
  for (int64_t iteration = 1;
       iteration <= options.max_iter && !(largest_of(here.gradient) <= options.tolerance_grad);
       ++iteration) {
    const bool is_first = state.iterations++ == 0;
    if (!is_first) remember(here.gradient);
    state.direction = direction_for(here.gradient);
    state.gradient = here.gradient;
    state.loss = here.loss;
    state.distance = options.lr;
    if (is_first) state.distance *= std::min(1.0, 1 / sum(abs(here.gradient)).item<double>());
    here = {0, here.loss, slope_of(here), here.gradient};
    if (here.slope > -options.tolerance_change) break;

    const double reach = largest_of(state.direction);
    if (options.strong_wolfe) {
      Tensors start;
      for (const Tensor& x : params_) start.push_back(x.clone());
      const auto try_at = [&](double distance) {
        move(distance);
        const LinePoint point = evaluate();
        for (size_t i = 0; i < start.size(); ++i) copy(params_[i], start[i]);
        return LinePoint{distance, point.loss, slope_of(point), point.gradient};
      };
      here =
          strong_wolfe_search(try_at, here, state.distance, 1e-9 / reach, max_eval - evaluations);
      state.distance = here.distance;
    }
    move(state.distance);
    if (iteration == options.max_iter) break;
    if (!options.strong_wolfe) here = evaluate();
    if (evaluations >= max_eval || reach * std::abs(state.distance) <= options.tolerance_change ||
        std::abs(here.loss - state.loss) < options.tolerance_change)
      break;
  }
  return first_loss;
}

}  // namespace mezzo::optim

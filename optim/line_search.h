#pragma once

#include <functional>

#include "mezzo/core/tensor.h"

namespace mezzo::optim {

/// A loss at some distance along a line.
struct LinePoint {
  double distance = 0, loss = 0;
  /// The loss's derivative along the line.
  double slope = 0;
  Tensor gradient;
};

/// Finds a point that meets the strong Wolfe conditions (Nocedal and Wright, 2006, algorithms 3.5
/// and 3.6). It tries `distance` and at most `max_steps` others, and tells apart no two that are
/// closer than `resolution`.
LinePoint strong_wolfe_search(const std::function<LinePoint(double distance)>& evaluate,
                              const LinePoint& start, double distance, double resolution,
                              int64_t max_steps);

}  // namespace mezzo::optim

#include "mezzo/optim/line_search.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace mezzo::optim {
namespace {

/// Where the cubic through two points is lowest, from `least` to `most`.
double cubic_minimum(const LinePoint& a, const LinePoint& b, double least, double most) {
  if (a.distance > b.distance) return cubic_minimum(b, a, least, most);
  const double width = b.distance - a.distance;
  const double bend = a.slope + b.slope - 3 * (b.loss - a.loss) / width;
  const double root = std::sqrt(bend * bend - a.slope * b.slope);
  const double lowest =
      b.distance - width * (b.slope + root - bend) / (b.slope - a.slope + 2 * root);
  return std::isnan(lowest) ? (least + most) / 2 : std::min(std::max(lowest, least), most);
}

class WolfeSearch {
 public:
  WolfeSearch(const std::function<LinePoint(double)>& evaluate, const LinePoint& start,
              double resolution, int64_t max_steps)
      : evaluate_(evaluate), start_(start), resolution_(resolution), max_steps_(max_steps) {}

  /// Goes on outwards until it has passed a minimum.
  LinePoint run(double distance) {
    LinePoint previous = start_, point = evaluate_(distance);
    for (; steps_ < max_steps_; ++steps_) {
      if (falls_too_little(point) || (steps_ > 1 && point.loss >= previous.loss))
        return narrow(previous, point);
      if (is_flat(point)) return point;
      if (point.slope >= 0) return narrow(previous, point);
      const double nearest = point.distance + 0.01 * (point.distance - previous.distance);
      distance = cubic_minimum(previous, point, nearest, 10 * point.distance);
      previous = std::exchange(point, evaluate_(distance));
    }
    return start_.loss <= point.loss ? start_ : point;
  }

 private:
  bool falls_too_little(const LinePoint& point) const {
    return point.loss > start_.loss + 1e-4 * point.distance * start_.slope;
  }
  bool is_flat(const LinePoint& point) const {
    return std::abs(point.slope) <= -0.9 * start_.slope;
  }

  LinePoint narrow(LinePoint low, LinePoint high) {
    if (high.loss < low.loss) std::swap(low, high);
    bool was_near_an_end = false;
    for (; steps_ < max_steps_; ++steps_) {
      const double left = std::min(low.distance, high.distance),
                   right = std::max(low.distance, high.distance), margin = 0.1 * (right - left);
      if (right - left < resolution_) break;
      double distance = cubic_minimum(low, high, left, right);
      // Trials near an end gain little, so only one in a row is allowed.
      const bool is_near = std::min(right - distance, distance - left) < margin;
      const bool moves = is_near && (was_near_an_end || distance >= right || distance <= left);
      if (moves) distance = right - distance < distance - left ? right - margin : left + margin;
      was_near_an_end = is_near && !moves;

      LinePoint point = evaluate_(distance);
      if (falls_too_little(point) || point.loss >= low.loss) {
        high = std::move(point);
        if (high.loss < low.loss) std::swap(low, high);
        continue;
      }
      if (is_flat(point)) return point;
      if (point.slope * (high.distance - low.distance) >= 0) high = low;
      low = std::move(point);
    }
    return low;
  }

  const std::function<LinePoint(double)>& evaluate_;
  const LinePoint& start_;
  double resolution_;
  int64_t max_steps_, steps_ = 0;
};

}  // namespace

LinePoint strong_wolfe_search(const std::function<LinePoint(double distance)>& evaluate,
                              const LinePoint& start, double distance, double resolution,
                              int64_t max_steps) {
  return WolfeSearch(evaluate, start, resolution, max_steps).run(distance);
}

}  // namespace mezzo::optim

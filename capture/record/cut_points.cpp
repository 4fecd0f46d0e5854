#include "mezzo/capture/record/cut_points.h"

#include <numeric>

namespace mezzo::capturing {

CutPoints::Point CutPoints::after(Point point, const Primitive& next) {
  constexpr Point kFnvPrime = 0x100000001B3;
  return (point ^ (next.index() + 1)) * kFnvPrime;
}

void CutPoints::learn(const Recording& before, const Recording& now) {
  constexpr size_t kMostPoints = 16;
  const std::span<const Primitive> work = now.primitives();
  std::vector<Point> found;
  if (work.size() == before.size() && points_.size() < kMostPoints) {
    size_t first = 0, end = work.size();
    while (first < end && now.is_alike_at(first, before)) ++first;
    while (end > first && now.is_alike_at(end - 1, before)) --end;
    const auto cut_after = [&](size_t from, size_t to) {
      const std::span part = work.subspan(from, to - from);
      if (!part.empty() && to < work.size())
        found.push_back(std::accumulate(part.begin(), part.end(), Point{0}, after));
    };
    // A cut stores all that crosses it, so it has to leave most of the work regular.
    if (first < end && 2 * (end - first) <= work.size()) {
      cut_after(0, first);
      cut_after(first, end);
    }
  }
  // Any two recordings differ somewhere. Only the same place twice over is a habit.
  if (found == suspected_) points_.insert(points_.end(), found.begin(), found.end());
  suspected_ = std::move(found);
}

}  // namespace mezzo::capturing

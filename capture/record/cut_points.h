#pragma once

#include "mezzo/capture/record/recording.h"

namespace mezzo::capturing {

/// Where to end a part so that work which differs on every call, such as a loss on the rows that a
/// mask selects, stands apart from the work around it, which can then be replayed.
class CutPoints {
 public:
  /// Names a point by the kinds of the primitives that lead up to it from the start of a part.
  using Point = uint64_t;
  static Point after(Point point, const Primitive& next);

  bool contains(Point point) const { return std::ranges::find(points_, point) != points_.end(); }
  /// Takes two recordings that were both new, from calls in a row.
  void learn(const Recording& before, const Recording& now);

 private:
  std::vector<Point> points_, suspected_;
};

}  // namespace mezzo::capturing

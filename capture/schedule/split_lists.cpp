#include <numeric>

#include "mezzo/capture/graph/passes.h"
#include "mezzo/core/map.h"
#include "mezzo/core/views.h"
#include "mezzo/lowering/cost.h"

namespace mezzo::capturing {
namespace {

/// When each buffer would be written and read, if nothing waited but for its operands.
class EarliestTimes {
 public:
  explicit EarliestTimes(const StepGraph& graph) : graph_(graph) {}

  double start_of(Primitive work) {
    double start = 0;
    for_each_tensor(work, [&](Tensor& x, Fields::Access access) {
      const auto& [written, read] = times_[graph_.buffer_of(x)];
      start = std::max({start, written, access == Fields::Access::kRead ? 0 : read});
    });
    return start;
  }
  void add(Primitive work) {
    const double end = start_of(work) + microseconds_of(work);
    for_each_tensor(work, [&](Tensor& x, Fields::Access access) {
      auto& [written, read] = times_[graph_.buffer_of(x)];
      double& last = access == Fields::Access::kRead ? read : written;
      last = std::max(last, end);
    });
  }

 private:
  const StepGraph& graph_;
  std::unordered_map<size_t, std::pair<double, double>> times_;
};

/// Parts that can be done before the last map can start, and then the rest. They have no total.
std::vector<prim::MapEach> parts_of(const prim::MapEach& each, EarliestTimes& times) {
  constexpr double kMostParts = 8, kLeastMicroseconds = 5;
  const prim::MapEach none{.unless = each.unless, .first_unless = each.first_unless};
  const double share = std::max(microseconds_of(each) / kMostParts, kLeastMicroseconds);
  std::multimap<double, const prim::Map*> by_start;
  for (const prim::Map& map : each.maps)
    by_start.emplace(std::max(times.start_of(none), times.start_of(map)), &map);

  std::vector<prim::MapEach> parts{none};
  double taken = 0;
  for (const auto& [start, map] : by_start) {
    const bool is_early = start + share <= by_start.rbegin()->first;
    if (taken >= (is_early ? share : kLeastMicroseconds)) {
      parts.push_back(none);
      taken = 0;
    }
    parts.back().maps.push_back(*map);
    if (is_early) taken += microseconds_of(*map) - microseconds_of(none);
  }
  return parts;
}

}  // namespace

void split_lists(StepGraph& graph) {
  EarliestTimes times(graph);
  for (size_t position = 0; position < graph.primitives.size(); ++position) {
    const auto* each = graph.as<prim::MapEach>(position);
    std::vector<prim::MapEach> parts;
    if (each != nullptr) parts = parts_of(*each, times);
    if (parts.size() > 1) {
      const Tensor total = each->total;
      const int64_t count = std::ssize(parts);
      const Tensor totals =
          total.defined() ? graph.temporary({count}, kFloat64, total.device()) : Tensor();
      for (int64_t i = 0; i < count; ++i) {
        if (total.defined()) parts[i].total = views::select(totals, 0, i);
        if (i + 1 == count && !total.defined()) break;
        times.add(parts[i]);
        graph.insert_before(position, parts[i]);
      }
      graph.replace(
          position,
          total.defined()
              ? Primitive(prim::Reduce{
                    prim::Reduction::kSum, value_of(totals), {count}, {views::reshape(total, {1})}})
              : Primitive(parts.back()));
    }
    times.add(graph.primitives[position]);
  }
}

}  // namespace mezzo::capturing

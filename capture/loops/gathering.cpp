#include "mezzo/capture/loops/gathering.h"

#include <set>

#include "mezzo/capture/schedule/dependencies.h"

namespace mezzo::capturing {
namespace {

/// For each member after the first. Keeps the search linear in the length of the step, and the
/// order close to the recorded one.
constexpr size_t kMostMoved = 32;

/// What the members need that comes after the first of them. Nothing if that needs a member in
/// turn, of any group, or is too much.
std::optional<std::set<size_t>> prerequisites_of(const StepGraph& graph, const Group& group,
                                                 const Dependencies& dependencies,
                                                 const std::vector<bool>& is_member,
                                                 const std::vector<bool>& is_placed) {
  std::set<size_t> found;
  std::vector<size_t> pending = group;
  while (!pending.empty()) {
    const size_t position = pending.back();
    pending.pop_back();
    const std::vector<size_t>& earlier = dependencies[position];
    for (auto needed = std::ranges::lower_bound(earlier, group[0]); needed != earlier.end();
         ++needed) {
      if (is_placed[*needed]) continue;
      if (is_member[position] && std::ranges::binary_search(group, *needed)) continue;
      if (is_member[*needed] || is_collective(graph.primitives[*needed]) ||
          found.size() == kMostMoved * (group.size() - 1))
        return std::nullopt;
      if (found.insert(*needed).second) pending.push_back(*needed);
    }
  }
  return found;
}

}  // namespace

std::vector<Group> bring_together(StepGraph& graph, const std::vector<Group>& groups) {
  if (groups.empty()) return {};
  const Dependencies dependencies = dependencies_of(graph);
  std::vector<bool> is_member(dependencies.size()), is_placed(dependencies.size());
  std::map<size_t, const Group*> by_first;
  for (const Group& group : groups) {
    by_first[group[0]] = &group;
    for (size_t position : group) is_member[position] = true;
  }

  std::vector<size_t> order;
  const auto place = [&](size_t position) {
    if (!is_placed[position]) order.push_back(position);
    is_placed[position] = true;
  };
  std::vector<Group> gathered;
  for (size_t position = 0; position < dependencies.size(); ++position) {
    const auto group = by_first.find(position);
    const auto prerequisites =
        group == by_first.end()
            ? std::nullopt
            : prerequisites_of(graph, *group->second, dependencies, is_member, is_placed);
    if (prerequisites) {
      for (size_t needed : *prerequisites) place(needed);
      Group& moved = gathered.emplace_back();
      for (size_t member : *group->second) {
        moved.push_back(order.size());
        place(member);
      }
    }
    place(position);
  }
  graph.reorder(order);
  return gathered;
}

}  // namespace mezzo::capturing

#include <queue>
#include <set>

#include "mezzo/capture/graph/passes.h"
#include "mezzo/capture/loops/batched_forms.h"
#include "mezzo/capture/schedule/dependencies.h"

namespace mezzo::capturing {
namespace {

using Positions = std::vector<size_t>;

/// More views of one result than this are a loop over it, and not parts such as a cell's gates.
constexpr size_t kMostParts = 16;

/// Gives equal lists one number.
class Numbering {
 public:
  int64_t operator()(std::vector<int64_t> list) {
    return numbers_.try_emplace(std::move(list), std::ssize(numbers_)).first->second;
  }

 private:
  std::map<std::vector<int64_t>, int64_t> numbers_;
};

/// A number that is the same for the primitives which one line of a loop makes, and differs between
/// the layers of a deep model. It stands for the path from the last weight that was read, along
/// each primitive's newest input. Given rough `counts` of repeats, a repeated producer also tells
/// apart its parts.
std::vector<int64_t> lineages(const StepGraph& graph, const Dependencies& dependencies,
                              const std::vector<size_t>& counts) {
  Numbering number;
  std::vector<int64_t> lineage(graph.primitives.size());
  for (size_t position = 0; position < lineage.size(); ++position) {
    std::vector<int64_t> path = {static_cast<int64_t>(graph.primitives[position].index())};
    const std::vector<Use> uses = graph.uses(position);
    bool reads_weight = false;
    for (const Use& use : uses) {
      const Positions& writers = graph.writers(use.buffer);
      if (use.writes() || (!writers.empty() && writers[0] <= position)) continue;
      path.push_back(static_cast<int64_t>(use.buffer));
      reads_weight |= is_floating(use.tensor.dtype()) && use.tensor.dim() >= 2;
    }
    if (!reads_weight && !dependencies[position].empty()) {
      const size_t producer = dependencies[position].back();
      path.push_back(~lineage[producer]);
      const bool has_parts =
          counts[producer] >= kLeastRepeats && counts[position] <= kMostParts * counts[producer];
      const std::vector<Use> made = has_parts ? graph.uses(producer) : std::vector<Use>();
      for (const Use& use : uses) {
        const auto source = std::ranges::find_if(
            made, [&](const Use& other) { return other.writes() && other.buffer == use.buffer; });
        if (source != made.end())
          path.push_back(use.tensor.layout().offset - source->tensor.layout().offset);
      }
    }
    lineage[position] = number(std::move(path));
  }
  return lineage;
}

/// The sets of primitives that have one lineage and one structure.
std::vector<Positions> find_repeats(const StepGraph& graph, const Dependencies& dependencies) {
  std::vector<size_t> counts(graph.primitives.size()), count_by_lineage = counts;
  const std::vector<int64_t> rough = lineages(graph, dependencies, counts);
  for (int64_t lineage : rough) ++count_by_lineage[lineage];
  for (size_t i = 0; i < rough.size(); ++i) counts[i] = count_by_lineage[rough[i]];

  const std::vector<int64_t> exact = lineages(graph, dependencies, counts);
  Numbering number;
  std::vector<Positions> repeats(exact.size());
  for (size_t position = 0; position < exact.size(); ++position) {
    if (counts[position] < kLeastRepeats || !can_batch(graph.primitives[position])) continue;
    Structure structure = structure_of(graph.primitives[position]);
    structure.push_back(exact[position]);
    repeats[number(std::move(structure))].push_back(position);
  }
  std::erase_if(repeats, [](const Positions& alike) { return alike.size() < kLeastRepeats; });
  return repeats;
}

/// Whether a typical repeat needs an earlier one, as the cell of a recurrent loop does.
bool is_sequential(const Positions& repeats, const Dependencies& dependencies) {
  const size_t sample = (repeats.size() + 1) / 2;
  const size_t earliest = repeats[sample - std::min(sample, kLeastRepeats)];
  std::set<size_t> seen;
  for (Positions open = {repeats[sample]}; !open.empty();) {
    const Positions& earlier = dependencies[open.back()];
    open.pop_back();
    for (auto next = std::ranges::lower_bound(earlier, earliest); next != earlier.end(); ++next) {
      if (std::ranges::binary_search(repeats, *next)) return true;
      if (seen.insert(*next).second) open.push_back(*next);
    }
  }
  return false;
}

/// Orders the step as it was, except that a repeat waits for the others that can run with it.
class RepeatOrder {
 public:
  explicit RepeatOrder(const Dependencies& dependencies)
      : followers_(dependencies.size()),
        unmet_(dependencies.size()),
        loop_of_(dependencies.size()) {
    for (size_t position = 0; position < dependencies.size(); ++position) {
      unmet_[position] = dependencies[position].size();
      for (size_t earlier : dependencies[position]) followers_[earlier].push_back(position);
      if (unmet_[position] == 0) ready_.push(position);
    }
  }

  void add_loop(const Positions& repeats, size_t most_together) {
    for (size_t position : repeats) loop_of_[position] = loops_.size();
    loops_.push_back({repeats.back(), repeats.size(), most_together, {}});
  }

  /// The members of each group are independent of each other.
  std::vector<Positions> groups() && {
    while (!ready_.empty() || !waiting_.empty()) {
      // Dependencies lead backwards, so nothing after a loop's end can free more of it.
      if (!waiting_.empty() &&
          (ready_.empty() || loops_[waiting_.begin()->second].last < ready_.top())) {
        release(loops_[waiting_.begin()->second]);
        continue;
      }
      const size_t position = ready_.top();
      ready_.pop();
      if (!loop_of_[position]) {
        run({position});
        continue;
      }
      Loop& loop = loops_[*loop_of_[position]];
      if (loop.held.empty()) waiting_.emplace(position, *loop_of_[position]);
      loop.held.push_back(position);
      if (--loop.to_come == 0 || loop.held.size() == loop.most_together) release(loop);
    }
    return std::move(groups_);
  }

 private:
  struct Loop {
    size_t last, to_come, most_together;
    Positions held;
  };

  void release(Loop& loop) {
    waiting_.erase(loop.held[0]);
    run(std::exchange(loop.held, {}));
  }

  void run(Positions group) {
    for (size_t position : group) {
      for (size_t follower : followers_[position]) {
        if (--unmet_[follower] == 0) ready_.push(follower);
      }
    }
    groups_.push_back(std::move(group));
  }

  std::vector<Positions> followers_, groups_;
  std::vector<size_t> unmet_;
  std::vector<std::optional<size_t>> loop_of_;
  std::vector<Loop> loops_;
  std::priority_queue<size_t, Positions, std::greater<>> ready_;
  /// The loops that hold repeats back, by the first of those.
  std::map<size_t, size_t> waiting_;
};

void append_batches(const StepGraph& graph, std::span<size_t> group, Stacker& stacker,
                    std::vector<Primitive>& step) {
  if (group.size() > 1) stacker.sort(group);
  while (!group.empty()) {
    const std::span<size_t> batch = group.first(stacker.stackable(group));
    group = group.subspan(batch.size());
    std::optional<Primitive> joint;
    if (batch.size() > 1) joint = stacker.stacked(batch);
    if (joint) joint = batched(std::move(*joint), stacker);
    std::vector<Primitive> copies = stacker.take_copies();
    if (joint) {
      std::ranges::move(copies, std::back_inserter(step));
      step.push_back(std::move(*joint));
    } else {
      for (size_t position : batch) step.push_back(graph.primitives[position]);
    }
  }
}

}  // namespace

void batch_repeats(StepGraph& graph) {
  const Dependencies dependencies = dependencies_of(graph);
  std::vector<Positions> loops = find_repeats(graph, dependencies);
  std::erase_if(loops, [&](const Positions& loop) { return is_sequential(loop, dependencies); });
  if (loops.empty()) return;

  rewrite_within_memory(graph, [&](StepGraph& trial, int64_t most_bytes) {
    RepeatOrder schedule(dependencies);
    Stacker stacker(trial);
    for (const Positions& loop : loops)
      schedule.add_loop(loop, stacker.most_to_join(loop, most_bytes));
    std::vector<Primitive> step;
    for (Positions& group : std::move(schedule).groups())
      append_batches(trial, group, stacker, step);
    const size_t end = trial.primitives.size();
    for (size_t position = end; position-- > 0;) trial.remove(position);
    for (Primitive& primitive : step) trial.insert_before(end, std::move(primitive));
    stacker.finish();
  });
}

}  // namespace mezzo::capturing

#include "mezzo/capture/schedule/arena.h"

#include "mezzo/core/backend.h"
#include "mezzo/core/origin.h"

namespace mezzo::capturing {
namespace {

class ArenaStep : public Executable {
 public:
  ArenaStep(std::shared_ptr<Arena> arena, StepGraph graph, const std::vector<int>& branches,
            const MemoryPlan& plan)
      : arena_(std::move(arena)) {
    arena_->reserve(plan.arena_bytes);
    for (size_t i = 0; i < graph.buffers.size(); ++i) {
      const Buffer& buffer = graph.buffers[i];
      const std::optional<MemoryPlan::Place>& place = plan.places[i];
      if (buffer.kept) {
        kept_.emplace_back(buffer.kept, nullptr);
      } else if (place) {
        temporaries_.push_back({buffer.stand_in,
                                place->host ? graph.buffers[*place->host].kept : nullptr,
                                place->offset});
      }
    }
    bind();

    // Shared memory orders work too, so the waits come from where everything really lies.
    std::vector<uintptr_t> addresses;
    addresses.reserve(graph.buffers.size());
    for (const Buffer& buffer : graph.buffers)
      addresses.push_back(reinterpret_cast<uintptr_t>(buffer.stand_in->data()));
    std::vector<Schedule::Place> places = places_of(branches, dependencies_of(graph, addresses));
    const std::vector<bool> slack = with_slack(graph, dependencies_of(graph));
    for (size_t i = 0; i < places.size(); ++i) places[i].has_slack = slack[i];
    prepare({std::move(graph.primitives), std::move(places), arena_->scratch()});
  }

  void run() override { current().run(); }
  const Schedule& schedule() const override { return current().schedule(); }
  int64_t launches() const override { return prepared_->launches(); }
  std::span<const int64_t> node_ends() const override { return current().node_ends(); }

 private:
  struct Temporary {
    /// Without a host, it lies in the arena.
    std::shared_ptr<Storage> stand_in, host;
    int64_t offset;
  };

  void bind() const {
    for (const auto& [stand_in, host, offset] : temporaries_)
      stand_in->bind((host ? host->data() : arena_->data()) + offset, nullptr);
    for (auto& [storage, address] : kept_) address = storage->data();
  }

  void prepare(Schedule schedule) const {
    prepared_for_.reset();  // Compiling may raise.
    prepared_ = backend(arena_->device()).compile(std::move(schedule));
    prepared_for_ = arena_->data();
  }

  Executable& current() const {
    const auto has_moved = [](const auto& kept) { return kept.first->data() != kept.second; };
    if (prepared_for_ != arena_->data() || std::ranges::any_of(kept_, has_moved)) {
      const ActivityScope preparing(Activity::kPreparing, "move a recording");
      bind();
      prepare(prepared_->schedule());
    }
    return *prepared_;
  }

  std::shared_ptr<Arena> arena_;
  std::vector<Temporary> temporaries_;
  /// With the addresses for which the step is prepared.
  mutable std::vector<std::pair<std::shared_ptr<Storage>, std::byte*>> kept_;
  mutable std::unique_ptr<Executable> prepared_;
  mutable std::optional<std::byte*> prepared_for_;
};

}  // namespace

void Arena::reserve(int64_t bytes) {
  const int64_t held = memory_ ? memory_->bytes() : 0;
  if (bytes <= held) return;
  memory_.reset();
  // The cache is full of the blocks that the recorded call used, and that replays will not.
  constexpr int64_t kWorthAWait = 256 << 20;
  if (bytes >= kWorthAWait) backend(device_).empty_cache();
  try {
    memory_ = std::make_unique<Storage>(device_, bytes);
  } catch (const OutOfMemoryError&) {
    memory_ = std::make_unique<Storage>(device_, held);  // Earlier recordings still need it.
    throw;
  }
}

std::unique_ptr<Executable> prepare_in(std::shared_ptr<Arena> arena, StepGraph graph,
                                       const std::vector<int>& branches, const MemoryPlan& plan) {
  return std::make_unique<ArenaStep>(std::move(arena), std::move(graph), branches, plan);
}

}  // namespace mezzo::capturing

#include "mezzo/core/listener.h"

#include <algorithm>
#include <list>
#include <map>

#include "mezzo/core/backend.h"
#include "mezzo/core/schedule.h"
#include "mezzo/core/stream_order.h"

namespace mezzo {
namespace {

/// The activities around a recorded primitive, from the outermost within its step down to its own.
std::vector<SharedOrigin> nesting_of(const Primitive& primitive) {
  if (!primitive.origin)
    return {std::make_shared<Origin>(Origin{Activity::kPrimitive, name_of(primitive)})};
  std::vector<SharedOrigin> nesting;
  for (SharedOrigin origin = primitive.origin; origin && origin->activity != Activity::kRecording;
       origin = origin->outer) {
    nesting.push_back(origin);
  }
  std::ranges::reverse(nesting);
  return nesting;
}

/// Scopes that end innermost first.
class OpenScopes {
 public:
  OpenScopes() = default;
  OpenScopes(const OpenScopes&) = delete;
  OpenScopes& operator=(const OpenScopes&) = delete;
  ~OpenScopes() { keep(0); }

  void move_to(const std::vector<SharedOrigin>& nesting) {
    size_t shared = 0;
    for (const ActivityScope& scope : scopes_) {
      if (shared + 1 == nesting.size() || scope.origin() != nesting[shared]) break;
      ++shared;
    }
    keep(shared);
    for (size_t i = shared; i < nesting.size(); ++i) scopes_.emplace_back(nesting[i]);
  }

 private:
  void keep(size_t count) {
    while (scopes_.size() > count) scopes_.pop_back();
  }

  std::list<ActivityScope> scopes_;
};

/// Gives a GPU's collectives a stream of their own, as they have a branch of their own in a graph.
class CollectiveLane {
 public:
  explicit CollectiveLane(Device device) : backend_(backend(device)), device_(device) {}

  void run(const Primitive& collective, size_t position) {
    thread_local std::map<int, Stream*> lanes;
    Stream*& lane = lanes[device_.index];
    if (lane == nullptr) lane = &backend_.new_stream();
    Stream& trunk = backend_.current_stream();
    Event& event = *(done_[position] = backend_.new_event());
    event.record(trunk);
    lane->wait(event);
    const StreamScope aside(*lane);
    backend_.run(collective);
    event.record(*lane);
  }

  /// Holds other work back until the primitive at `position` is done, if that is a collective.
  void wait_for(size_t position) {
    if (const auto found = done_.find(position); found != done_.end())
      backend_.current_stream().wait(*found->second);
  }
  void wait_for_all() {
    if (!done_.empty()) wait_for(done_.rbegin()->first);
  }

 private:
  Backend& backend_;
  Device device_;
  std::map<size_t, std::unique_ptr<Event>> done_;
};

}  // namespace

void replay_for_listener(const Schedule& schedule, Device device) {
  const ActivityScope replaying(Activity::kReplaying, "replay");
  OpenScopes scopes;
  CollectiveLane lane(device);
  for (size_t position = 0; position < schedule.primitives.size(); ++position) {
    Primitive primitive = schedule.primitives[position];
    for (size_t earlier : schedule.places[position].waits) lane.wait_for(earlier);
    scopes.move_to(nesting_of(primitive));
    if (Listener* listener = Listener::current()) listener->describe(primitive, device);
    if (device.is_cuda() && std::holds_alternative<prim::Communicate>(primitive)) {
      lane.run(primitive, position);
    } else {
      backend(device).run(primitive);
    }
  }
  lane.wait_for_all();
}

}  // namespace mezzo

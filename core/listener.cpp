#include "mezzo/core/listener.h"

#include <algorithm>
#include <list>

#include "mezzo/core/backend.h"
#include "mezzo/core/schedule.h"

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

}  // namespace

void replay_for_listener(Listener& listener, Executable& step, Device device) {
  const ActivityScope replaying(Activity::kReplaying, "replay");
  const bool as_graph = !step.node_ends().empty() && listener.follows_graph(step.node_ends());
  {
    OpenScopes scopes;
    for (Primitive primitive : step.schedule().primitives) {
      scopes.move_to(nesting_of(primitive));
      listener.describe(primitive, device);
      if (!as_graph) backend(device).run(primitive);
    }
  }
  if (as_graph) step.run();
}

}  // namespace mezzo

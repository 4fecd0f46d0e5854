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
  SharedOrigin origin = primitive.origin;
  for (; origin && origin->activity != Activity::kCapturedStep; origin = origin->outer)
    nesting.push_back(origin);
  // Outside a captured step, ranges have been shown already.
  if (!origin)
    std::erase_if(nesting, [](const SharedOrigin& x) { return x->activity == Activity::kRange; });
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

void show_to_listener(std::span<const Primitive> primitives, Device device,
                      const std::function<void(size_t)>& run) {
  Listener* listener = Listener::current();
  OpenScopes scopes;
  for (size_t position = 0; position < primitives.size(); ++position) {
    if (listener != nullptr) {
      Primitive shown = primitives[position];
      scopes.move_to(nesting_of(shown));
      listener->describe(shown, device);
    }
    run(position);
  }
}

void run_for_listener(Executable& step, Device device) {
  Listener* listener = Listener::current();
  if (listener == nullptr) return step.run();
  const std::vector<Primitive>& primitives = step.schedule().primitives;
  const ActivityScope replaying(Activity::kReplaying, "replay");
  const bool as_graph = !step.node_ends().empty() && listener->follows_graph(step.node_ends());
  show_to_listener(primitives, device, [&](size_t position) {
    if (!as_graph) backend(device).run(primitives[position]);
  });
  if (as_graph) step.run();
}

}  // namespace mezzo

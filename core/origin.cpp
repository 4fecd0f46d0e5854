#include "mezzo/core/origin.h"

#include <algorithm>
#include <deque>
#include <set>
#include <utility>

#include "mezzo/core/listener.h"
#include "mezzo/core/primitives.h"
#include "mezzo/core/recorder.h"

namespace mezzo {
namespace {

/// A primitive that no op has claimed yet, with the ids of its storages.
class Unclaimed : public Fields {
 public:
  Unclaimed(std::shared_ptr<Origin> origin, Primitive& primitive) : origin(std::move(origin)) {
    visit_fields(primitive, *this);
  }

  std::shared_ptr<Origin> origin;
  std::vector<uint64_t> sources, targets;

 private:
  void on_tensor(Tensor& tensor, Access access) override {
    (access == Access::kRead ? sources : targets).push_back(tensor.storage()->id());
  }
};

constexpr size_t kMostUnclaimed = 1024;

std::atomic<Listener*> listener = nullptr;
thread_local SharedOrigin innermost;
thread_local std::deque<Unclaimed> unclaimed;

bool is_inside_op() { return innermost && is_op(innermost->activity); }

/// Queued work brings its activities along when it runs. A whole loop's ranges are shown at once.
bool is_shown_later(Activity activity) {
  const Recorder* recorder = Recorder::current();
  return recorder != nullptr && (activity == Activity::kModule || is_op(activity) ||
                                 (activity == Activity::kRange && !recorder->is_automatic()));
}

std::shared_ptr<Origin> make_origin(Activity activity, std::string_view name) {
  auto origin = std::make_shared<Origin>(Origin{activity, std::string(name)});
  if (innermost) {
    origin->module = innermost->module;
    origin->phase = innermost->phase;
    origin->outer = innermost;
  }
  if (activity == Activity::kModule) origin->module = name;
  if (activity == Activity::kGradient) origin->phase = Phase::kBackward;
  if (activity == Activity::kUpdate || activity == Activity::kStep) origin->phase = Phase::kUpdate;
  return origin;
}

/// The position of the first unclaimed primitive on a path from `inputs` to `outputs`.
size_t first_of_op(std::span<const Tensor> outputs, std::span<const Tensor> inputs) {
  std::set<uint64_t> given, wanted;
  for (const Tensor& input : inputs) {
    if (input.defined()) given.insert(input.storage()->id());
  }
  for (const Tensor& output : outputs) {
    if (output.defined()) wanted.insert(output.storage()->id());
  }
  const auto is_wanted = [&](uint64_t id) { return wanted.contains(id) && !given.contains(id); };
  size_t first = unclaimed.size();
  for (size_t i = unclaimed.size(); i-- > 0;) {
    if (unclaimed[i].origin->outer != innermost) break;
    if (std::ranges::none_of(unclaimed[i].targets, is_wanted)) continue;
    wanted.insert(unclaimed[i].sources.begin(), unclaimed[i].sources.end());
    first = i;
  }
  return first;
}

}  // namespace

std::atomic<Listener*>& Listener::current() { return listener; }

bool origins_are_tracked() {
  const Recorder* recorder = Recorder::current();
  return listener.load(std::memory_order_relaxed) != nullptr ||
         (recorder != nullptr && recorder->is_watching());
}

ActivityScope::ActivityScope(Activity activity, std::string_view name) {
  if (!origins_are_tracked()) return;
  // An op that another calls is part of that one.
  if (activity != Activity::kOp || !is_inside_op()) enter(make_origin(activity, name));
}

ActivityScope::ActivityScope(std::string_view name, const SharedOrigin& forward) {
  if (!origins_are_tracked()) return;
  const auto origin = make_origin(Activity::kGradient, std::string(name) + "_backward");
  if (forward) {
    origin->module = forward->module;
    origin->input_shapes = forward->input_shapes;
  }
  enter(origin);
}

ActivityScope::ActivityScope(SharedOrigin origin) {
  if (origin) enter(std::move(origin));
}

void ActivityScope::enter(SharedOrigin origin) {
  origin_ = std::move(origin);
  previous_ = std::exchange(innermost, origin_);
  if (Listener* current = listener; current != nullptr && !is_shown_later(origin_->activity))
    span_ = current->open(origin_);
}

ActivityScope::~ActivityScope() {
  if (!origin_) return;
  if (Listener* current = listener; current != nullptr && span_ != 0) current->close(span_);
  // Python's ranges may end in any order, as in a generator; an outer one then ends those inside.
  const Origin* open = innermost.get();
  while (open != nullptr && open != origin_.get()) open = open->outer.get();
  if (open != nullptr) innermost = std::move(previous_);
}

SharedOrigin origin_for(Primitive& primitive) {
  if (innermost &&
      (innermost->activity == Activity::kPrimitive || innermost->activity == Activity::kPreparing))
    return nullptr;
  const auto origin = make_origin(Activity::kPrimitive, name_of(primitive));
  if (!is_inside_op()) {
    if (unclaimed.size() == kMostUnclaimed) unclaimed.pop_front();
    unclaimed.emplace_back(origin, primitive);
  }
  return origin;
}

SharedOrigin finish_op(const char* name, std::span<const Tensor> outputs,
                       std::span<const Tensor> inputs) {
  if (!origins_are_tracked()) return nullptr;
  const auto op = make_origin(Activity::kOp, name);
  for (const Tensor& input : inputs) {
    if (input.defined()) op->input_shapes.push_back(input.shape());
  }
  const size_t first = first_of_op(outputs, inputs);
  for (size_t i = first; i < unclaimed.size(); ++i) unclaimed[i].origin->outer = op;
  if (first < unclaimed.size()) unclaimed.clear();
  return op;
}

}  // namespace mezzo

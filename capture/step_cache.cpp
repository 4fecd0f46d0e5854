#include "mezzo/capture/step_cache.h"

#include "mezzo/capture/record/shortcut.h"
#include "mezzo/core/current_gpu.h"
#include "mezzo/core/determinism.h"
#include "mezzo/core/listener.h"
#include "mezzo/core/modes.h"
#include "mezzo/core/nominal_layout.h"
#include "mezzo/core/peers.h"
#include "mezzo/core/repeated_draws.h"

namespace mezzo {
namespace {

using capturing::Shortcut;

constexpr const char* kActivityName = "captured step";

thread_local int eager_scopes = 0;

/// All that a pure step can learn of its inputs and modes, but for the inputs' values and offsets.
std::vector<int64_t> signature_of(const Tensors& inputs) {
  std::vector<int64_t> signature = {modes().grad_enabled,
                                    current_gpu().index,
                                    allow_tf32().matmul,
                                    allow_tf32().cudnn,
                                    deterministic_convolutions(),
                                    are_deterministic_algorithms_enabled(),
                                    static_cast<int64_t>(default_dtype()),
                                    std::bit_cast<int64_t>(modes().rule_overrides)};
  for (const std::optional<DType>& dtype : modes().autocast)
    signature.push_back(dtype ? static_cast<int64_t>(*dtype) : -1);
  for (const Tensor& input : inputs) {
    const auto same = std::ranges::find(inputs, input.handle(), &Tensor::handle);
    const auto alias = std::ranges::find(inputs, input.storage(), &Tensor::storage);
    signature.insert(
        signature.end(),
        {same - inputs.begin(), alias - inputs.begin(),
         input.layout().offset - alias->layout().offset, static_cast<int64_t>(input.dtype()),
         static_cast<int64_t>(input.device().type), input.device().index, input.dim(),
         input.requires_grad(),
         input.impl().is_parameter ? std::bit_cast<int64_t>(&input.impl()) : 0});
    for (const Shape& sizes : {input.shape(), input.strides(), nominal_layout(input).strides})
      signature.insert(signature.end(), sizes.begin(), sizes.end());
  }
  return signature;
}

/// Why a call cannot be a model for calls that skip the code, whatever that code is; or nothing.
std::string obstacle_in(const capturing::Tracer& tracer, const capturing::Tally& tally,
                        const Tensors& inputs) {
  if (!tracer.obstacle().empty()) return tracer.obstacle();
  if (tally.parts != 1) return concat("queues its work in ", tally.parts, " parts");
  if (tally.new_parts > 0) return "has not repeated its work yet";
  const auto has_history = [](const Tensor& x) {
    return x.requires_grad() && !x.impl().is_parameter;
  };
  return std::ranges::any_of(inputs, has_history) ? "has an argument that requires grad" : "";
}

/// A history that is of no more use would only keep tensors alive, and stop a result, such as a
/// recurrent state, from being passed in again.
StepResult run_body(const StepCache::Body& body) {
  StepResult result = body();
  for (const Tensor& x : result.tensors) drop_spent_history(x);
  return result;
}

}  // namespace

EagerScope::EagerScope() { ++eager_scopes; }
EagerScope::~EagerScope() { --eager_scopes; }

/// The calls with one signature. A shortcut for them comes from two watched calls in a row.
struct StepCache::Variant {
  std::vector<int64_t> signature;
  std::string settings;

  /// Held for a whole call. Other threads that come meanwhile are simply traced.
  std::mutex mutex;
  std::unique_ptr<Shortcut> shortcut, candidate;
  /// Whether the last call left no obstacle, so that the next may be watched.
  bool is_promising = false;
  int64_t skipped = 0, setbacks = 0, calls_to_wait = 0;

  /// Watching a call is slow, so each failure makes the next attempt wait longer.
  void note_setback() {
    constexpr int64_t kWorthwhileCalls = 16, kMostDoublings = 12;
    if (std::exchange(skipped, 0) >= kWorthwhileCalls) setbacks = 0;
    calls_to_wait = (int64_t{1} << std::min(2 * setbacks++, kMostDoublings)) - 1;
    shortcut = nullptr;
    candidate = nullptr;
  }
};

StepCache::StepCache(CaptureOptions options)
    : may_skip_(options.pure),
      replays_(std::make_shared<capturing::ReplayCache>(std::move(options.disable))),
      tier_(may_skip_ ? "traced, because it has not been called yet"
                      : "traced, because it is not declared pure") {}

StepCache::~StepCache() = default;

std::vector<std::string> StepCache::pass_names() { return capturing::optimization_names(); }

std::shared_ptr<StepCache::Variant> StepCache::variant_for(const Tensors& inputs,
                                                           const std::string& settings) {
  std::vector<int64_t> signature = signature_of(inputs);
  std::shared_ptr<Variant> dropped;  // After the lock, as it may hold objects of Python's.
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(variants_, [&](const auto& variant) {
    return variant->signature == signature && variant->settings == settings;
  });
  if (found != variants_.end()) {
    variants_.splice(variants_.begin(), variants_, found);
    return variants_.front();
  }
  if (variants_.size() == capturing::ReplayCache::kCapacity) {
    dropped = std::move(variants_.back());
    variants_.pop_back();
  }
  return variants_.emplace_front(std::make_shared<Variant>(std::move(signature), settings));
}

StepResult StepCache::call(const Tensors& inputs, const std::string& settings, const Body& body) {
  // Inside another captured step, this one is simply a part of it.
  if (Recorder* outer = Recorder::current(); outer != nullptr && !outer->is_automatic())
    return body();
  if (eager_scopes > 0) {
    replays_->count_eager_call();
    return run_body(body);
  }
  if (replays_->takes_a_rest()) return run_body(body);

  run_queued_work();
  const Recorder::Scope unrecorded(nullptr);
  const ActivityScope activity(Activity::kCapturedStep, kActivityName);
  // Checkpointing and the parallel wrappers need to hear from the code that they surround.
  if (!may_skip_ || RepeatedDraws::is_open() || Peers::current())
    return trace(nullptr, inputs, body);
  const std::shared_ptr<Variant> variant = variant_for(inputs, settings);
  const std::unique_lock lock(variant->mutex, std::try_to_lock);
  if (!lock) return trace(nullptr, inputs, body);
  std::optional<StepResult> result = skip(*variant, inputs);
  return result ? std::move(*result) : trace(variant.get(), inputs, body);
}

std::optional<StepResult> StepCache::skip(Variant& variant, const Tensors& inputs) {
  if (!variant.shortcut) return std::nullopt;
  std::optional<StepResult> result;
  if (variant.shortcut->holds(inputs)) result = variant.shortcut->run(inputs, *replays_);
  if (!result) {
    variant.note_setback();
    set_tier("traced, because something that it reads has changed");
  } else if (variant.skipped++ == 0) {
    set_tier("skipped, because nothing that it reads has changed");
  }
  return result;
}

StepResult StepCache::trace(Variant* variant, const Tensors& inputs, const Body& body) {
  // Watching is slow, so it would spoil a profile.
  const bool watches = variant != nullptr && variant->is_promising && variant->calls_to_wait == 0 &&
                       Listener::current() == nullptr;
  const Shortcut::Start start;
  capturing::Tracer tracer(replays_, watches);
  StepResult result;
  tracer.trace([&] {
    // No origins were tracked when the call began.
    std::optional<ActivityScope> root;
    if (watches) root.emplace(Activity::kCapturedStep, kActivityName);
    result = run_body(body);
    for (const auto& state : tracer.host_states()) state->finish();
  });
  const capturing::Tally tally = tracer.take_tally();
  replays_->count(tally);
  if (variant == nullptr) return result;

  std::string obstacle = obstacle_in(tracer, tally, inputs);
  variant->is_promising = obstacle.empty();
  if (variant->calls_to_wait > 0) --variant->calls_to_wait;
  std::unique_ptr<Shortcut> found;
  if (watches && obstacle.empty() && signature_of(inputs) != variant->signature)
    obstacle = "changes an argument's shape or a mode";
  if (watches && obstacle.empty() && tracer.replayed().replay) {
    found = std::make_unique<Shortcut>(tracer, start, inputs, result);
    if (found->obstacle() != nullptr) obstacle = found->obstacle();
  }
  if (!obstacle.empty() && (watches || variant->setbacks == 0))
    set_tier("traced, because it " + obstacle);
  if (!watches) return result;

  if (obstacle.empty() && found && !variant->candidate) {
    variant->candidate = std::move(found);
    set_tier("traced, because it is still being watched");
  } else if (obstacle.empty() && found && found->confirm(*variant->candidate)) {
    variant->shortcut = std::move(found);
    variant->candidate = nullptr;
  } else {
    if (obstacle.empty())
      set_tier("traced, because its numbers or tensors change from call to call");
    variant->note_setback();
  }
  return result;
}

void StepCache::set_tier(std::string tier) {
  const std::scoped_lock lock(mutex_);
  tier_ = std::move(tier);
}

CaptureStats StepCache::stats() const { return replays_->stats(); }

std::string StepCache::explain() const {
  const std::scoped_lock lock(mutex_);
  return concat("The step's code is ", tier_, ".\n", replays_->explain());
}

}  // namespace mezzo

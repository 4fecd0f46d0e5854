#include "mezzo/capture/step_cache.h"

#include "mezzo/capture/record/replay.h"
#include "mezzo/capture/record/shared_gradients.h"
#include "mezzo/capture/schedule/arena.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/determinism.h"
#include "mezzo/core/modes.h"
#include "mezzo/core/origin.h"

namespace mezzo {
namespace {

/// A step may alternate between a few recordings, as when gradients accumulate across calls.
constexpr size_t kMostReplaysPerVariant = 4;
/// After this many different recordings in a row, the step is taken never to repeat itself.
constexpr size_t kMostAttempts = 8;

thread_local int eager_scopes = 0;

/// Parameters and other tensors with history are the step's state, and are used where they are.
bool is_passed_by_identity(const Tensor& input) {
  return input.impl().is_parameter || input.requires_grad();
}

std::vector<int64_t> signature_of(const Tensors& inputs) {
  std::vector<int64_t> signature = {modes().grad_enabled,
                                    allow_tf32().matmul,
                                    allow_tf32().cudnn,
                                    deterministic_convolutions(),
                                    are_deterministic_algorithms_enabled(),
                                    std::bit_cast<int64_t>(modes().rule_overrides)};
  for (const std::optional<DType>& dtype : modes().autocast) {
    signature.push_back(dtype ? static_cast<int64_t>(*dtype) : -1);
  }
  for (const Tensor& input : inputs) {
    const auto first = std::find_if(inputs.begin(), inputs.end(),
                                    [&](const Tensor& other) { return other.is(input); });
    signature.insert(signature.end(),
                     {first - inputs.begin(), static_cast<int64_t>(input.dtype()),
                      static_cast<int64_t>(input.device().type), input.device().index, input.dim(),
                      is_passed_by_identity(input) ? std::bit_cast<int64_t>(&input.impl()) : 0});
    const Shape order = strides_like(input.shape(), input.strides());
    signature.insert(signature.end(), input.shape().begin(), input.shape().end());
    signature.insert(signature.end(), order.begin(), order.end());
  }
  return signature;
}

/// The tensors that a recording reads its inputs from.
Tensors make_slots(const Tensors& inputs) {
  Tensors slots;
  for (const Tensor& input : inputs) {
    size_t first = 0;
    while (!inputs[first].is(input)) ++first;
    if (first < slots.size()) {
      slots.push_back(slots[first]);
    } else {
      slots.push_back(is_passed_by_identity(input) ? input : empty_like(input));
    }
  }
  return slots;
}

void fill_slots(const Tensors& slots, const Tensors& inputs) {
  for (size_t i = 0; i < slots.size(); ++i) {
    if (!slots[i].is(inputs[i])) copy(slots[i], inputs[i]);
  }
}

std::vector<uint64_t> versions_of(const Tensors& tensors) {
  std::vector<uint64_t> versions;
  for (const Tensor& tensor : tensors) versions.push_back(tensor.storage()->version());
  return versions;
}

/// Runs `work` on the slots, and hands what it writes to them on to the caller's tensors.
template <class Work>
StepResult through_slots(const Tensors& slots, const Tensors& inputs, const Work& work) {
  fill_slots(slots, inputs);
  const std::vector<uint64_t> before = versions_of(slots);
  StepResult result = work();
  const std::vector<uint64_t> after = versions_of(slots);
  for (size_t i = 0; i < slots.size(); ++i) {
    if (before[i] != after[i] && !slots[i].is(inputs[i])) copy(inputs[i], slots[i]);
  }
  for (Tensor& tensor : result.tensors) tensor = copy_of(tensor);
  return result;
}

}  // namespace

EagerScope::EagerScope() { ++eager_scopes; }
EagerScope::~EagerScope() { --eager_scopes; }

struct StepCache::Variant {
  struct Compiled {
    capturing::Replay replay;
    StepResult result;
  };

  std::vector<int64_t> signature;
  std::string settings;
  Tensors slots;
  std::list<Compiled> compiled;
  /// Fingerprints of the latest recordings that no call has repeated yet.
  std::list<std::pair<std::vector<int64_t>, std::string>> unconfirmed;
  size_t attempts_in_a_row = 0;
  /// Why this variant runs eagerly, if it does.
  std::optional<std::string> obstacle;
};

StepCache::StepCache(std::set<std::string> disabled_passes)
    : disabled_passes_(std::move(disabled_passes)),
      gradients_(std::make_unique<capturing::SharedGradients>()) {
  const std::vector<std::string> names = pass_names();
  for (const std::string& name : disabled_passes_) {
    MEZZO_CHECK_AS(ValueError, std::find(names.begin(), names.end(), name) != names.end(),
                   "capture: no pass is called '", name, "'");
  }
}

StepCache::~StepCache() = default;

std::vector<std::string> StepCache::pass_names() { return capturing::optimization_names(); }

std::shared_ptr<capturing::Arena> StepCache::arena_on(Device device) {
  std::erase_if(arenas_, [](const auto& arena) { return arena.expired(); });
  for (const std::weak_ptr<capturing::Arena>& known : arenas_) {
    if (auto arena = known.lock(); arena->device() == device) return arena;
  }
  auto arena = std::make_shared<capturing::Arena>(device);
  arenas_.push_back(arena);
  return arena;
}

StepCache::Variant& StepCache::variant_for(const Tensors& inputs, const std::string& settings) {
  std::vector<int64_t> signature = signature_of(inputs);
  const auto found = std::find_if(variants_.begin(), variants_.end(), [&](const Variant& variant) {
    return variant.signature == signature && variant.settings == settings;
  });
  if (found != variants_.end()) {
    variants_.splice(variants_.begin(), variants_, found);
    return variants_.front();
  }
  if (variants_.size() == kCapacity) {
    variants_.pop_back();
    if (!std::exchange(warned_of_variety_, true)) {
      warn(concat(
          "capture: the step has seen more than ", kCapacity, " combinations of shapes and ",
          "arguments, so few calls will replay; pad inputs to a few sizes, and pass numbers ",
          "that change as tensors"));
    }
  }
  return variants_.emplace_front(Variant{std::move(signature), settings, make_slots(inputs)});
}

StepResult StepCache::call(const Tensors& inputs, const std::string& settings, const Body& body) {
  // Inside another captured step, this one is simply part of that recording.
  if (Recorder::current() != nullptr) return body(inputs);

  Variant& variant = variant_for(inputs, settings);
  if (variant.obstacle || eager_scopes > 0) {
    ++stats_.eager;
    StepResult result = body(inputs);
    for (Tensor& tensor : result.tensors) tensor = copy_of(tensor);
    return result;
  }
  const bool outdated = variant.compiled.remove_if(
                            [](const auto& compiled) { return compiled.replay.is_outdated(); }) > 0;
  for (Variant::Compiled& compiled : variant.compiled) {
    if (!compiled.replay.holds()) continue;
    ++stats_.replayed;
    variant.attempts_in_a_row = 0;
    return through_slots(variant.slots, inputs, [&] {
      compiled.replay.run();
      return compiled.result;
    });
  }
  if (outdated) {
    note_reason("a parameter, a submodule, an option or a hook has changed");
  } else if (!variant.unconfirmed.empty() && variant.attempts_in_a_row > 0) {
    note_reason("no call has repeated the last recording yet");
  } else if (!variant.compiled.empty()) {
    note_reason("a training mode, a .grad or an optimizer's option is not as it was recorded");
  } else {
    note_reason("these shapes, dtypes, plain arguments or modes are new");
  }
  ++stats_.recorded;
  return through_slots(variant.slots, inputs, [&] { return record(variant, body); });
}

void StepCache::note_reason(const char* reason) {
  constexpr size_t kMostReasons = 20;
  reasons_.push_back(concat("call ", stats_.recorded + stats_.eager + stats_.replayed + 1,
                            " was recorded: ", reason));
  if (reasons_.size() > kMostReasons) reasons_.pop_front();
}

std::string StepCache::explain() const {
  std::ostringstream out;
  for (const std::string& reason : reasons_) out << reason << '\n';
  for (const Variant& variant : variants_) {
    out << "\nFor (";
    for (const Tensor& slot : variant.slots)
      out << (&slot == variant.slots.data() ? "" : ", ") << describe(slot);
    out << "):\n";
    if (variant.obstacle) out << "runs eagerly, because it " << *variant.obstacle << '\n';
    for (const Variant::Compiled& compiled : variant.compiled) out << compiled.replay.explanation();
  }
  return out.str();
}

StepResult StepCache::record(Variant& variant, const Body& body) {
  const ActivityScope activity(Activity::kRecording, "record a step");
  const uint64_t epoch = recording_epoch();
  capturing::Recording recording;
  StepResult result;
  {
    const Recorder::Scope scope(&recording);
    result = body(variant.slots);
    // Dropping the history frees what a forward pass saved, before lifetimes are judged.
    for (Tensor& tensor : result.tensors) tensor = tensor.detach();
    recording.finish(result.tensors);
  }

  std::pair fingerprint(recording.fingerprint(), result.structure_key);
  auto& seen = variant.unconfirmed;
  const bool repeatable =
      !recording.obstacle() && !recording.lost_state() && epoch == recording_epoch();
  if (repeatable && seen.remove(fingerprint) > 0) {
    if (variant.compiled.size() == kMostReplaysPerVariant) variant.compiled.pop_back();
    gradients_->share(recording);
    variant.compiled.push_front(
        {capturing::Replay(recording, arena_on(recording.device()), disabled_passes_), result});
    ++stats_.compiled;
    variant.attempts_in_a_row = 0;
    return result;
  }
  seen.push_back(std::move(fingerprint));
  if (seen.size() > kMostAttempts) seen.pop_front();
  if (++variant.attempts_in_a_row == kMostAttempts) {
    recording.abandon(
        "does different work on every call (pass in what changes, and update lasting tensors in "
        "place)");
  }
  variant.obstacle = recording.obstacle();
  if (variant.obstacle) seen.clear();
  return result;
}

}  // namespace mezzo

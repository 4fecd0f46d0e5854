#include "mezzo/capture/record/replay_cache.h"

#include "mezzo/capture/record/direct_run.h"
#include "mezzo/capture/record/tracer.h"

namespace mezzo::capturing {
namespace {

constexpr size_t kMostSightings = 512, kMostReasons = 20;
/// After this many calls in a row that repeat nothing, tracing takes a rest.
constexpr int64_t kMostFutileCalls = 16;

size_t hash_of(const std::vector<int64_t>& words) {
  return std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(int64_t)});
}

void run_as_recorded(const Recording& recording) {
  const ActivityScope activity(Activity::kRecording, "record a step");
  run_directly(recording);
}

}  // namespace

ReplayCache::ReplayCache(std::set<std::string> disabled_passes, size_t least_primitives)
    : disabled_passes_(std::move(disabled_passes)), least_primitives_(least_primitives) {
  const std::vector<std::string> names = optimization_names();
  for (const std::string& name : disabled_passes_) {
    MEZZO_CHECK_AS(ValueError, std::ranges::find(names, name) != names.end(),
                   "capture: no pass is called '", name, "'");
  }
}

std::shared_ptr<Workspace> ReplayCache::workspace_on(Device device) {
  std::erase_if(workspaces_, [](const auto& workspace) { return workspace.expired(); });
  for (const std::weak_ptr<Workspace>& known : workspaces_) {
    if (auto workspace = known.lock(); workspace && workspace->arena->device() == device)
      return workspace;
  }
  auto workspace = std::make_shared<Workspace>(device);
  workspaces_.push_back(workspace);
  return workspace;
}

/// Compiling costs many runs, so a recording that is still in use never gives way to another.
bool ReplayCache::makes_room() {
  if (entries_.size() < kCapacity) return true;
  if (runs_ - entries_.back().last_used < 16 * kCapacity) return false;
  entries_.pop_back();
  return true;
}

std::shared_ptr<Replay> ReplayCache::compile_and_run(const Recording& recording,
                                                     Sighting& sighting) {
  std::shared_ptr<Replay> replay;
  try {
    sighting.numbers.widen(recording.arguments().numbers);
    replay = std::make_shared<Replay>(recording, sighting.numbers, sighting.storages,
                                      workspace_on(recording.device()), disabled_passes_);
    replay->learn_origins(recording);
    replay->run(recording.arguments());
  } catch (const OutOfMemoryError&) {
    if (replay && replay->is_compiled()) throw;
    replay = nullptr;
    sighting.is_too_large = true;
    note_reason("its graph does not fit in memory");
    run_as_recorded(recording);
    return nullptr;
  } catch (...) {
    // The work has to be done even if it cannot be compiled.
    if (!replay || !replay->is_compiled()) run_as_recorded(recording);
    throw;
  }
  entries_.push_front({replay, runs_});
  ++stats_.compiled;
  return replay;
}

std::shared_ptr<Replay> ReplayCache::run(const std::shared_ptr<Recording>& recording,
                                         Tally& tally) {
  const size_t size = recording->size();
  if (size < least_primitives_) {
    recording->make_stand_ins();
    run_directly(*recording);
    return nullptr;
  }
  ++tally.parts;
  tally.primitives += size;
  const Arguments& arguments = recording->arguments();
  std::unique_lock lock(mutex_);
  ++runs_;

  const auto entry = std::ranges::find_if(entries_, [&](const Entry& known) {
    return known.replay->fingerprint() == recording->fingerprint();
  });
  if (entry != entries_.end()) {
    tally.repeated += size;
    std::shared_ptr<Replay> replay = entry->replay;
    if (replay->numbers().admits(arguments.numbers)) {
      entry->last_used = runs_;
      entries_.splice(entries_.begin(), entries_, entry);
      replay->learn_origins(*recording);
      replay->run(arguments);
      return replay;
    }
    ++tally.compiled_parts;
    note_reason("a number has changed, and is an input of the graph from now on");
    entries_.erase(entry);
    Sighting sighting{0, replay->numbers()};
    recording->make_stand_ins();
    return compile_and_run(*recording, sighting);
  }

  recording->make_stand_ins();
  const size_t hash = hash_of(recording->fingerprint());
  const auto sighting = std::ranges::find(sightings_, hash, &Sighting::hash);
  if (sighting != sightings_.end() && !sighting->is_too_large && makes_room()) {
    tally.repeated += size;
    ++tally.compiled_parts;
    note_reason("its work has come a second time, and is compiled");
    std::shared_ptr<Replay> replay = compile_and_run(*recording, *sighting);
    if (replay) sightings_.erase(sighting);
    return replay;
  }

  ++tally.new_parts;
  if (!tally.novelty || tally.novelty->size() < size) tally.novelty = recording;
  if (sighting == sightings_.end()) {
    Sighting& added = sightings_.emplace_front(hash, VaryingNumbers(arguments.numbers));
    for (const Arguments::Memory& memory : arguments.memory)
      added.storages.push_back(memory.storage);
    if (sightings_.size() > kMostSightings) sightings_.pop_back();
  }
  lock.unlock();
  run_as_recorded(*recording);
  return nullptr;
}

void ReplayCache::run_skipping(Replay& replay, const Arguments& arguments) {
  const std::scoped_lock lock(mutex_);
  ++stats_.replayed;
  ++stats_.skipped;
  replay.run(arguments);
}

void ReplayCache::trace(const std::function<void()>& work) {
  Tracer(shared_from_this()).trace(work);
}

bool ReplayCache::takes_a_rest() {
  const std::scoped_lock lock(mutex_);
  if (rest_left_ == 0) return false;
  --rest_left_;
  ++runs_;
  ++stats_.eager;
  return true;
}

void ReplayCache::count_eager_call() {
  const std::scoped_lock lock(mutex_);
  ++stats_.eager;
}

void ReplayCache::count(const Tally& tally) {
  std::unique_lock lock(mutex_);
  std::string difference;
  if (tally.novelty) {
    if (last_novelty_) difference = tally.novelty->difference_from(*last_novelty_);
    note_reason(last_novelty_ ? "its work is new: " + difference : "its work is new");
    if (last_call_was_new_) cut_points_.learn(*last_novelty_, *tally.novelty);
    last_novelty_ = tally.novelty;
  }
  last_call_was_new_ = tally.novelty != nullptr;
  ++(tally.new_parts + tally.compiled_parts > 0 ? stats_.recorded : stats_.replayed);

  // A small part that repeats, such as an optimizer's step, does not pay for tracing the rest.
  const bool is_futile = 10 * tally.repeated < tally.primitives;
  calls_without_repeat_ = is_futile ? calls_without_repeat_ + 1 : 0;
  if (!is_futile) rests_ = 0;
  wants_lines_ = !has_warned_ && calls_without_repeat_ == kMostFutileCalls - 1;
  if (calls_without_repeat_ < kMostFutileCalls) return;
  calls_without_repeat_ = 0;
  rest_left_ = kMostFutileCalls << std::min<int64_t>(++rests_, 6);
  if (std::exchange(has_warned_, true)) return;
  const std::string finding = entries_.size() < kCapacity
                                  ? "does different work on every call"
                                  : concat("has over ", kCapacity, " forms");
  lock.unlock();
  warn(concat("capture: the step ", finding, ", so it runs eagerly for now: ", difference,
              ". Pad inputs to a few sizes, and index with tensors"));
}

void ReplayCache::note_reason(const std::string& reason) {
  reasons_.push_back(concat("call ", stats_.recorded + stats_.eager + stats_.replayed + 1,
                            " was recorded: ", reason));
  if (reasons_.size() > kMostReasons) reasons_.pop_front();
}

CutPoints ReplayCache::cut_points() const {
  const std::scoped_lock lock(mutex_);
  return cut_points_;
}

CaptureStats ReplayCache::stats() const {
  const std::scoped_lock lock(mutex_);
  return stats_;
}

std::string ReplayCache::explain() const {
  const std::scoped_lock lock(mutex_);
  std::string text;
  for (const std::string& reason : reasons_) text += reason + '\n';
  for (const Entry& entry : entries_) text += '\n' + entry.replay->explanation();
  return text;
}

}  // namespace mezzo::capturing

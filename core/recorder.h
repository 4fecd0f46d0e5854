#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "mezzo/core/tensor.h"

namespace mezzo {

struct Primitive;

/// Something on the host that a step depends on or changes, such as a learning rate, the random
/// counter or a `.grad`. Where a replay skips the step's code, these stand in for it.
class HostState {
 public:
  virtual ~HostState() = default;
  /// The step's code has returned.
  virtual void finish() {}
  /// Whether a replay would now do what the step would.
  virtual bool holds() const { return true; }
  virtual void before_replay() {}
  virtual void after_replay() {}
};

/// What stands between a primitive and its device.
struct Hazards {
  /// Those that hold work which has to run first.
  QueueSet queues = 0;
  /// Whether code outside Mezzo may use one of its tensors' memory at any moment.
  bool is_reachable = false;
  bool lacks_memory = false;
  /// Whether bad values make it raise.
  bool may_fail = false;
};

/// Points of a training loop, at which automatic capture may end a part.
enum class Milestone : uint8_t {
  kGradientsCleared,
  kBackwardBegins,
  kBackwardEnds,
  kUpdateEnds,
  /// Other processes wait for the work that is queued.
  kAwaitedElsewhere
};

/// Traces the backward pass of work that a captured step has put on the tape.
class BackwardTracer {
 public:
  virtual ~BackwardTracer() = default;
  /// Queues the primitives that `work` dispatches, and then runs them.
  virtual void trace(const std::function<void()>& work) = 0;
};

/// Queues a thread's primitives in place of their backend. Implemented by capture/.
class Recorder {
 public:
  /// This thread's recorder, or null.
  static Recorder* current();
  /// Returns the one before.
  static Recorder* set_current(Recorder* recorder);

  /// Sets this thread's recorder for a while.
  class Scope {
   public:
    explicit Scope(Recorder* recorder) : previous_(set_current(recorder)) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { set_current(previous_); }

   private:
    Recorder* previous_;
  };

  virtual ~Recorder() = default;

  /// Moves from `primitive` and returns true, or leaves it to run at once.
  virtual bool take(Primitive& primitive, Device device, const Hazards& hazards) = 0;
  virtual void run_queued() {}
  virtual void after_queued(const std::function<void()>& action) { action(); }
  virtual void note(Milestone /*milestone*/) {}
  /// Whether it queues the work of a whole loop, and not that of one call.
  virtual bool is_automatic() const { return false; }
  /// Called for each new entry on the tape, which keeps the result.
  virtual std::weak_ptr<BackwardTracer> note_tape_entry() { return {}; }

  /// Names the part that is being queued; no other part in the process has this number.
  uint64_t part() const { return part_; }

  /// Whether this call is watched, to find out if later ones can skip the step's code.
  bool is_watching() const { return is_watching_; }
  /// The state kept under `key`, made from `arguments` the first time. Null unless watching.
  template <class State, class... Arguments>
  State* watch(const void* key, Arguments&&... arguments) {
    if (!is_watching_) return nullptr;
    HostState*& known = by_key_[key];
    if (known == nullptr) {
      known =
          host_states_.emplace_back(std::make_unique<State>(std::forward<Arguments>(arguments)...))
              .get();
    }
    return static_cast<State*>(known);
  }
  /// The step does something that no HostState repeats. `reason` completes "because it ...".
  virtual void forbid_skipping(std::string_view /*reason*/) {}

 protected:
  explicit Recorder(bool is_watching = false) : is_watching_(is_watching) { begin_part(); }

  void begin_part();
  std::vector<std::unique_ptr<HostState>>& host_states() { return host_states_; }

 private:
  bool is_watching_;
  std::atomic<uint64_t> part_ = 0;
  std::vector<std::unique_ptr<HostState>> host_states_;
  std::unordered_map<const void*, HostState*> by_key_;
};

// These call the member of this thread's recorder, if there is one.
void run_queued_work();
void note_milestone(Milestone milestone);
void forbid_skipping(std::string_view reason);

/// Makes steps whose code is skipped run it again. For rare changes that no HostState follows: a
/// replaced or moved parameter, a frozen layer, another option of a layer. Nothing is recompiled.
void invalidate_recordings();
uint64_t recording_epoch();

/// Lets a language say which line of the user's program is running, as in "train.py:12", or "".
void set_line_finder(std::string (*finder)());
std::string user_line();

/// Detaches `x` if a backward pass has freed all that it came from. Defined by autograd/.
void drop_spent_history(const Tensor& x);

}  // namespace mezzo

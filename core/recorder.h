#pragma once

#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>

#include "mezzo/core/tensor.h"

namespace mezzo {

struct Primitive;

/// Something on the host that a recorded step depends on or changes, such as a learning rate, the
/// random counter or a `.grad`. A replay runs none of the step's code, so these stand in for it.
class HostState {
 public:
  virtual ~HostState() = default;
  /// The step has ended. What this dispatches is still recorded.
  virtual void finish() {}
  /// Whether a replay would now do what the step would.
  virtual bool holds() const { return true; }
  virtual void before_replay() {}
  virtual void after_replay() {}
};

/// Listens to a step while it runs. Implemented by capture/.
class Recorder {
 public:
  /// This thread's recorder, or null.
  static Recorder* current();

  /// Sets this thread's recorder for a while.
  class Scope {
   public:
    explicit Scope(Recorder* recorder);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    Recorder* previous_;
  };

  virtual ~Recorder() = default;

  virtual void add(Primitive primitive, Device device) = 0;
  /// Declares a tensor that the step filled from `contents` on the host, and that nothing writes.
  virtual void add_constant(const Tensor& tensor, std::span<const std::byte> contents) = 0;
  /// The step does something that cannot be replayed. `reason` completes "because it ...".
  virtual void abandon(const std::string& reason) = 0;

  /// The state kept under `key`, made from `arguments` the first time.
  template <class State, class... Arguments>
  State& watch(const void* key, Arguments&&... arguments) {
    if (!by_key_.contains(key)) {
      auto state = std::make_unique<State>(std::forward<Arguments>(arguments)...);
      by_key_[key] = state.get();
      host_states_.push_back(std::move(state));
    }
    return static_cast<State&>(*by_key_[key]);
  }

 protected:
  std::vector<std::unique_ptr<HostState>>& host_states() { return host_states_; }

 private:
  std::vector<std::unique_ptr<HostState>> host_states_;
  std::unordered_map<const void*, HostState*> by_key_;
};

/// Calls Recorder::abandon, if a step is being recorded.
void abandon_recording(const std::string& reason);

/// Makes every captured step record anew. For rare changes that no recording watches one by one: a
/// replaced or moved parameter, a frozen layer, another option of a layer.
void invalidate_recordings();
uint64_t recording_epoch();

}  // namespace mezzo

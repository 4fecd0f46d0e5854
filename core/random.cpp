#include "mezzo/core/random.h"

#include <mutex>

#include "mezzo/core/copy.h"
#include "mezzo/core/map.h"
#include "mezzo/core/recorder.h"
#include "mezzo/core/repeated_draws.h"
#include "mezzo/core/views.h"

namespace mezzo {
namespace {

/// A kernel reads {seed, base} from device memory, and adds the operand's own number to the base.
Tensor make_key(uint64_t seed, int64_t base, Device device) {
  const Recorder::Scope unrecorded(nullptr);
  return tensor<int64_t>({static_cast<int64_t>(seed), base}, device);
}

struct DefaultGenerators {
  std::mutex mutex;
  uint64_t seed = Generator::kDefaultSeed;
  std::vector<Generator> generators;
};

DefaultGenerators& defaults() {
  static auto& instance = *new DefaultGenerators;
  return instance;
}

}  // namespace

struct Generator::State {
  Device device;
  uint64_t seed = 0;
  int64_t draws = 0;
  /// Has base 0 and is never written, so that a kept operand stays valid.
  Tensor eager_key;
  /// Advanced on the device by each replay. The host knows what it holds without asking.
  Tensor replay_key;
  std::pair<uint64_t, int64_t> replay_key_holds;
  std::mutex mutex;
};

/// Numbers a step's draws from the replay key, so that replays draw what eager steps would.
class Generator::Watch : public HostState {
 public:
  explicit Watch(std::shared_ptr<State> state) : state_(std::move(state)) { update_key(); }

  Operand draw() {
    ++state_->draws;
    return {Operand::Kind::kRandom, state_->replay_key, draws_++};
  }

  void finish() override {
    const Tensor base = views::select(state_->replay_key, 0, 1);
    store(base, formula([](Expr old, Expr count) { return old + count; }, base, draws_));
    state_->replay_key_holds.second += draws_;
  }
  void before_replay() override {
    const std::scoped_lock lock(state_->mutex);
    update_key();
  }
  void after_replay() override {
    const std::scoped_lock lock(state_->mutex);
    state_->draws += draws_;
    state_->replay_key_holds.second += draws_;
  }

 private:
  void update_key() {
    State& state = *state_;
    const std::pair wanted(state.seed, state.draws);
    if (!state.replay_key.defined()) {
      state.replay_key = make_key(state.seed, state.draws, state.device);
    } else if (state.replay_key_holds != wanted) {
      const Recorder::Scope unrecorded(nullptr);
      copy(state.replay_key, make_key(state.seed, state.draws, kCPU));
    }
    state.replay_key_holds = wanted;
  }

  std::shared_ptr<State> state_;
  int64_t draws_ = 0;
};

Generator::Generator(Device device, uint64_t seed) : state_(std::make_shared<State>()) {
  state_->device = device;
  state_->seed = seed;
}

Device Generator::device() const { return state_->device; }

uint64_t Generator::seed() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->seed;
}

int64_t Generator::draws() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->draws;
}

void Generator::set_state(uint64_t seed, int64_t draws) const {
  abandon_recording("seeds a random generator");
  const std::scoped_lock lock(state_->mutex);
  if (seed != state_->seed) state_->eager_key = {};
  state_->seed = seed;
  state_->draws = draws;
}

Operand Generator::draw() const {
  return RepeatedDraws::next([this]() -> Operand {
    State& state = *state_;
    const std::scoped_lock lock(state.mutex);
    if (Recorder* recorder = Recorder::current())
      return recorder->watch<Watch>(&state, state_).draw();
    if (!state.eager_key.defined()) state.eager_key = make_key(state.seed, 0, state.device);
    return {Operand::Kind::kRandom, state.eager_key, state.draws++};
  });
}

Generator default_generator(Device device) {
  DefaultGenerators& all = defaults();
  const std::scoped_lock lock(all.mutex);
  for (const Generator& generator : all.generators) {
    if (generator.device() == device) return generator;
  }
  return all.generators.emplace_back(device, all.seed);
}

void manual_seed(uint64_t seed) {
  DefaultGenerators& all = defaults();
  const std::scoped_lock lock(all.mutex);
  all.seed = seed;
  for (const Generator& generator : all.generators) generator.set_state(seed);
}

}  // namespace mezzo

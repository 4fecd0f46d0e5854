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
  /// Keys are never written while an operand may be kept. Eager work has one with base 0. Each part
  /// of a captured step has its own, so that its draws have the same numbers in every call.
  Tensor key;
  uint64_t part = 0;
  int64_t base = 0;
  std::mutex mutex;
};

/// Renews a skipped step's key, so that it draws what its code would.
class Generator::Watch : public HostState {
 public:
  explicit Watch(std::shared_ptr<State> state) : state_(std::move(state)), key_(state_->key) {}

  void count_draw() {
    if (!state_->key.is(key_) || state_->draws - state_->base != ++draws_)
      forbid_skipping("shares a random generator with another thread");
  }
  void before_replay() override {
    const std::scoped_lock lock(state_->mutex);
    copy(key_, make_key(state_->seed, state_->draws, kCPU));
    state_->draws += draws_;
  }

 private:
  std::shared_ptr<State> state_;
  Tensor key_;
  int64_t draws_ = 0;
};

Generator::Generator(Device device, uint64_t seed) : state_(std::make_shared<State>()) {
  state_->device = device;
  state_->seed = seed;
}

Device Generator::device() const { return state_->device; }

uint64_t Generator::seed() const {
  forbid_skipping("reads a random generator's state");
  const std::scoped_lock lock(state_->mutex);
  return state_->seed;
}

int64_t Generator::draws() const {
  forbid_skipping("reads a random generator's state");
  const std::scoped_lock lock(state_->mutex);
  return state_->draws;
}

void Generator::set_state(uint64_t seed, int64_t draws) const {
  forbid_skipping("seeds a random generator");
  const std::scoped_lock lock(state_->mutex);
  if (seed != state_->seed || state_->part != 0) state_->key = {};
  state_->seed = seed;
  state_->draws = draws;
}

Operand Generator::draw() const {
  return RepeatedDraws::next([this]() -> Operand {
    State& state = *state_;
    const std::scoped_lock lock(state.mutex);
    Recorder* recorder = Recorder::current();
    const uint64_t part = recorder != nullptr ? recorder->part() : 0;
    if (!state.key.defined() || state.part != part) {
      state.base = part != 0 ? state.draws : 0;
      state.key = make_key(state.seed, state.base, state.device);
      state.part = part;
    }
    const int64_t number = state.draws++ - state.base;
    if (Watch* watch = recorder != nullptr ? recorder->watch<Watch>(&state, state_) : nullptr)
      watch->count_draw();
    return {Operand::Kind::kRandom, state.key, number};
  });
}

namespace {
thread_local const Generator* scoped_generator = nullptr;
}

DefaultGeneratorScope::DefaultGeneratorScope(Generator generator)
    : generator_(std::move(generator)), outer_(std::exchange(scoped_generator, &generator_)) {}

DefaultGeneratorScope::~DefaultGeneratorScope() { scoped_generator = outer_; }

std::vector<Generator> default_generators() {
  DefaultGenerators& all = defaults();
  const std::scoped_lock lock(all.mutex);
  return {all.generators.begin(), all.generators.end()};
}

Generator default_generator(Device device) {
  if (scoped_generator != nullptr && scoped_generator->device() == device) return *scoped_generator;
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

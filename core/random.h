#pragma once

#include <memory>

#include "mezzo/core/formula.h"

namespace mezzo {

/// A counter-based source of random numbers: a seed, and the number of draws made so far. Each
/// draw is an endless array of noise, and is the same on every backend. Copies share their state.
class Generator {
 public:
  static constexpr uint64_t kDefaultSeed = 0x6D657A7A6F;

  explicit Generator(Device device = kCPU, uint64_t seed = kDefaultSeed);

  Device device() const;
  uint64_t seed() const;
  int64_t draws() const;
  void set_state(uint64_t seed, int64_t draws = 0) const;

  /// The next draw. The operand gives the same noise whenever it is read, so a backward pass can
  /// keep it in place of a mask.
  Operand draw() const;

 private:
  struct State;
  class Watch;

  std::shared_ptr<State> state_;
};

Generator default_generator(Device device);

/// Makes `generator` the default one of its device, on this thread and for a scope.
class DefaultGeneratorScope {
 public:
  [[nodiscard]] explicit DefaultGeneratorScope(Generator generator);
  DefaultGeneratorScope(const DefaultGeneratorScope&) = delete;
  DefaultGeneratorScope& operator=(const DefaultGeneratorScope&) = delete;
  ~DefaultGeneratorScope();

 private:
  Generator generator_;
  const Generator* outer_;
};

/// Those of the devices that have asked for theirs.
std::vector<Generator> default_generators();

/// Seeds the default generator of every device.
void manual_seed(uint64_t seed);

}  // namespace mezzo

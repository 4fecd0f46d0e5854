#pragma once

#include "mezzo/capture/graph/compilation.h"
#include "mezzo/capture/record/port.h"
#include "mezzo/capture/record/varying_numbers.h"
#include "mezzo/capture/schedule/arena.h"
#include "mezzo/core/origin.h"
#include "mezzo/core/stream.h"

namespace mezzo::capturing {

/// What the replays of a step share on one device. They run one at a time.
struct Workspace {
  explicit Workspace(Device device) : arena(std::make_shared<Arena>(device)), outputs(device) {}

  std::shared_ptr<Arena> arena;
  OutputPool outputs;
  /// The one on which the last replay ran.
  Stream* stream = nullptr;
};

/// A recording, optimised and ready to run on other arguments.
class Replay {
 public:
  /// Nothing is compiled until the first run. `earlier` has the kept storages of an earlier
  /// recording of this work, if there was one.
  Replay(const Recording& recording, VaryingNumbers numbers,
         std::span<const std::weak_ptr<Storage>> earlier, std::shared_ptr<Workspace> workspace,
         std::set<std::string> disabled_passes);

  const std::vector<int64_t>& fingerprint() const { return fingerprint_; }
  Device device() const { return device_; }
  const VaryingNumbers& numbers() const { return numbers_; }
  /// For each kept buffer.
  const std::vector<Port>& ports() const { return ports_; }
  bool is_compiled() const { return compiled_.executable != nullptr; }

  /// Takes the ops and modules of the primitives from a recording that has them, for profiles.
  void learn_origins(const Recording& recording);
  void run(const Arguments& arguments);

  std::string explanation() const;

 private:
  Port::Traffic connect(const Arguments& arguments);

  Device device_;
  std::vector<int64_t> fingerprint_;
  VaryingNumbers numbers_;
  Tensor number_inputs_;
  std::vector<int64_t> uploaded_numbers_;
  std::vector<Port> ports_;
  std::shared_ptr<Workspace> workspace_;
  /// One for each recorded primitive. Passes hand them on, so they can be filled in later.
  std::vector<std::shared_ptr<Origin>> origins_;
  bool has_origins_ = false;
  std::function<Compilation()> compile_;
  Compilation compiled_;
};

}  // namespace mezzo::capturing

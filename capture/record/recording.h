#pragma once

#include <optional>
#include <unordered_map>

#include "mezzo/core/primitives.h"
#include "mezzo/core/recorder.h"

namespace mezzo::capturing {

/// A storage that recorded primitives use.
struct Buffer {
  /// What the recorded primitives refer to. It has no memory until a replay is prepared, so that
  /// recording a step keeps nothing alive.
  std::shared_ptr<Storage> stand_in;
  std::weak_ptr<Storage> original;
  /// The original, if it outlived the step. Otherwise the buffer is a temporary.
  std::shared_ptr<Storage> kept;
  bool made_by_step = false;
};

/// The primitives of one call of a step, noted while they run.
class Recording : public Recorder {
 public:
  void add(Primitive primitive, Device device) override;
  void add_constant(const Tensor& tensor, std::span<const std::byte> contents) override;
  void abandon(const std::string& reason) override;

  /// Ends the recording. `results` are the step's, and must still be alive.
  void finish(const Tensors& results);

  /// Why the step can never be replayed, if so.
  const std::optional<std::string>& obstacle() const { return obstacle_; }
  /// Whether the step dropped a tensor that it was given, which a replay would need again.
  bool lost_state() const { return lost_state_; }
  /// Equal for two calls that did the same work on the same lasting memory.
  const std::vector<int64_t>& fingerprint() const { return fingerprint_; }

  Device device() const { return device_.value_or(kCPU); }
  bool spans_devices() const { return spans_devices_; }
  std::vector<Primitive>& primitives() { return primitives_; }
  std::vector<Buffer>& buffers() { return buffers_; }
  using Recorder::host_states;

 private:
  class Fingerprinter;
  size_t buffer_of(const std::shared_ptr<Storage>& storage);

  uint64_t first_storage_id_ = Storage::next_id();
  std::optional<Device> device_;
  std::vector<Primitive> primitives_;
  std::vector<Buffer> buffers_;
  std::unordered_map<uint64_t, size_t> buffer_by_storage_id_;
  std::vector<int64_t> fingerprint_;
  std::optional<std::string> obstacle_;
  bool lost_state_ = false, spans_devices_ = false;
};

}  // namespace mezzo::capturing

#pragma once

#include <unordered_map>

#include "mezzo/capture/recording.h"

namespace mezzo::capturing {

/// One tensor of one primitive.
struct Use {
  size_t buffer;
  Fields::Access access;
  Tensor tensor;

  bool reads() const { return access != Fields::Access::kWrite; }
  bool writes() const { return access != Fields::Access::kRead; }
};

/// A recorded step as passes see it: primitives in order, and who reads and writes each buffer.
class StepGraph {
 public:
  StepGraph(std::vector<Primitive> primitives, std::vector<Buffer> buffers);

  std::vector<Primitive> primitives;
  std::vector<Buffer> buffers;

  size_t buffer_of(const Tensor& tensor) const {
    return buffer_by_stand_in_.at(tensor.storage().get());
  }
  std::vector<Use> uses(size_t position) const;

  // Positions, in rising order.
  const std::vector<size_t>& readers(size_t buffer) const { return readers_[buffer]; }
  const std::vector<size_t>& writers(size_t buffer) const { return writers_[buffer]; }
  /// Whether nothing from `position` up to and including `later` writes what `position` reads.
  bool inputs_last_until(size_t position, size_t later) const;

  void replace(size_t position, Primitive primitive);
  /// Leaves a gap, so that positions hold during a pass, until `close_gaps`.
  void remove(size_t position);
  void close_gaps();

 private:
  void set_listed(size_t position, bool listed);

  std::unordered_map<const Storage*, size_t> buffer_by_stand_in_;
  std::vector<bool> removed_;
  std::vector<std::vector<size_t>> readers_, writers_;
};

}  // namespace mezzo::capturing

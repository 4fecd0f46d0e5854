#pragma once

#include <memory_resource>
#include <unordered_map>

#include "mezzo/capture/record/buffer.h"
#include "mezzo/core/origin.h"

namespace mezzo::capturing {

/// What may differ between two recordings of the same work.
struct Arguments {
  struct Memory {
    std::shared_ptr<Storage> storage;
    /// The offset, in bytes, of the first tensor that used it. Those of the others are relative to
    /// it, so a batch may be any slice of a data set.
    int64_t origin = 0;
  };

  /// For each kept buffer.
  std::vector<Memory> memory;
  /// The bits of each number that a formula takes.
  std::vector<int64_t> numbers;
};

/// Primitives that wait to be run. Most recordings are only ever matched with a compiled one, so
/// until `make_stand_ins` their tensors exist only as words of the fingerprint.
class Recording {
 public:
  /// How the primitives use a buffer.
  struct Usage {
    /// The distinct tensors, as long as they are few.
    Tensors views;
    bool has_more_views = false, is_written = false;
    /// The first byte that they touch, and the one after the last. Only for older memory.
    int64_t begin = 0, end = 0;
  };

  /// Marks the storages that it uses with `queue`, for as long as it lives.
  Recording(QueueSet queue, Device device) : queue_(queue), device_(device) {}
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording() { let_go(); }

  /// `line` is the user's, where it is wanted for an error or for `difference_from`.
  void add(Primitive&& primitive, std::string line = {});
  /// Finds out which storages are still alive. Nothing can be added afterwards.
  void finish();
  /// Gives the primitives of a finished recording their tensors again, on storages that own no
  /// memory. `primitives`, `buffers`, `usage` and `difference_from` need that.
  void make_stand_ins();
  /// Removes the marks, and drops the arguments.
  void let_go();

  /// Equal for two recordings that differ only in their arguments.
  const std::vector<int64_t>& fingerprint() const { return fingerprint_; }
  /// Whether the primitives at `position` have the same settings and layouts.
  bool is_alike_at(size_t position, const Recording& other) const;
  /// Where this one departs from `other`, as words for the user.
  std::string difference_from(const Recording& other) const;

  Device device() const { return device_; }
  size_t size() const { return primitives_.size(); }
  const SharedOrigin& origin_at(size_t position) const { return primitives_[position].origin; }
  const std::vector<Primitive>& primitives() const { return primitives_; }
  const std::vector<Buffer>& buffers() const { return buffers_; }
  const Usage& usage(size_t buffer) const { return usages_[buffer]; }
  const Arguments& arguments() const { return arguments_; }

 private:
  class Fingerprinter;
  struct Original {
    std::weak_ptr<Storage> storage;
    /// Older memory has to last until the work has run. New memory that nobody holds never exists.
    std::shared_ptr<Storage> held;
    int64_t origin = 0, bytes = 0;
    bool is_made = false, is_written = false, is_kept = false;
  };

  size_t buffer_of(const Tensor& tensor);
  void add_words_for(const Tensor& tensor, bool is_write);
  Tensor stand_in_from(const int64_t* words);
  std::span<const int64_t> fingerprint_at(size_t position) const;

  QueueSet queue_;
  Device device_;
  std::vector<Primitive> primitives_;
  std::vector<Original> originals_;
  std::pmr::monotonic_buffer_resource index_memory_;
  std::pmr::unordered_map<uint64_t, size_t> buffer_by_storage_id_{&index_memory_};
  std::vector<Buffer> buffers_;
  std::vector<Usage> usages_;
  std::vector<int64_t> fingerprint_;
  /// Where in the fingerprint each tensor of each primitive is.
  std::vector<size_t> tensor_starts_;
  /// For each primitive.
  std::vector<size_t> fingerprint_ends_;
  std::vector<std::string> lines_;
  Arguments arguments_;
};

}  // namespace mezzo::capturing

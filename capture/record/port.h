#pragma once

#include "mezzo/capture/record/output_pool.h"
#include "mezzo/capture/record/recording.h"

namespace mezzo::capturing {

/// Connects a kept buffer of a graph, whose address is fixed, with the storage that a call has for
/// it. That storage is used in place while its address repeats. If it keeps moving, as a batch
/// does, the graph gets memory of its own, and the contents are copied in and out.
class Port {
 public:
  /// What one call asks of its ports.
  struct Traffic {
    /// New storages that still need memory from the pool.
    std::vector<Storage*> homeless;
    prim::MapEach before, after;
  };

  Port(const Buffer& buffer, Recording::Usage usage, int64_t origin);

  bool is_made() const { return is_made_; }
  bool is_written() const { return usage_.is_written; }
  bool is_copied() const { return own_ != nullptr; }

  /// For a storage that is known to move before the first call.
  void expect_to_move();
  /// Decides how this call reaches `memory`.
  void connect(const Arguments::Memory& memory, OutputPool& pool, Traffic& traffic);
  /// Points the stand-in at its memory, once the homeless have some.
  void bind(const Storage& storage) const;

 private:
  bool try_in_place(const Arguments::Memory& memory, OutputPool& pool, Traffic& traffic);
  bool has_settled(const Arguments::Memory& memory);
  void start_copying();
  void add_copies(const Arguments::Memory& memory, Traffic& traffic) const;

  std::shared_ptr<Storage> stand_in_;
  Recording::Usage usage_;
  int64_t origin_;
  bool is_made_;

  /// The graph's own memory, which starts at this byte of the buffer.
  std::shared_ptr<Storage> own_;
  int64_t own_begin_ = 0;

  /// Grows with each move, and falls with each call.
  int unrest_ = 0;
  /// While copying: what the last call had, and for how long using it in place would have worked.
  std::weak_ptr<Storage> last_storage_;
  const std::byte* last_address_ = nullptr;
  int64_t calm_calls_ = 0, patience_ = 16;
};

}  // namespace mezzo::capturing

#pragma once

#include <functional>
#include <map>
#include <unordered_map>

#include "mezzo/capture/record/buffer.h"

namespace mezzo::capturing {

/// One tensor of one primitive.
struct Use {
  size_t buffer;
  Fields::Access access;
  Tensor tensor;

  bool reads() const { return access != Fields::Access::kWrite; }
  bool writes() const { return access != Fields::Access::kRead; }
};

/// The offset of the lowest element, which a negative stride puts before the first.
int64_t first_element(const Layout& layout);
/// Counts a broadcast element once.
int64_t bytes_touched(const Tensor& x);

/// The first byte of its storage that `x` touches, and the one after the last.
std::pair<int64_t, int64_t> byte_range(const Tensor& x);
/// Whether they may share a byte.
bool overlap(const Tensor& a, const Tensor& b);

template <class... Kinds>
bool is_one_of(const Primitive& primitive, prim::Family<Kinds...> /*family*/ = {}) {
  return (std::holds_alternative<Kinds>(primitive) || ...);
}

/// Calls `visit` on each tensor of a primitive, which it may change.
void for_each_tensor(Primitive& primitive,
                     const std::function<void(Tensor&, Fields::Access)>& visit);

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
  /// Null for work of another kind, or that has been removed.
  template <class Kind>
  const Kind* as(size_t position) const {
    return removed_[position] ? nullptr : std::get_if<Kind>(&primitives[position]);
  }

  // Positions, in rising order.
  const std::vector<size_t>& readers(size_t buffer) const { return readers_[buffer]; }
  const std::vector<size_t>& writers(size_t buffer) const { return writers_[buffer]; }
  const std::vector<size_t>& readers(const Tensor& x) const { return readers_[buffer_of(x)]; }
  const std::vector<size_t>& writers(const Tensor& x) const { return writers_[buffer_of(x)]; }
  std::optional<size_t> sole_writer(const Tensor& x) const {
    return writers(x).size() == 1 ? std::optional(writers(x)[0]) : std::nullopt;
  }
  /// Likewise, if `x` is a whole temporary.
  std::optional<size_t> maker_of(const Tensor& x) const {
    return is_whole_temporary(x) ? sole_writer(x) : std::nullopt;
  }
  bool is_kept(const Tensor& x) const { return buffers[buffer_of(x)].kept != nullptr; }
  /// Whether nothing from `position` up to and including `later` writes the buffer of `x`.
  bool lasts(const Tensor& x, size_t position, size_t later) const;
  /// Likewise for all that `position` reads.
  bool inputs_last_until(size_t position, size_t later) const;

  /// Whether nothing between the two is in the way of the work at `from`.
  bool can_move(size_t from, size_t to) const;
  /// Whether the work at `from` can be done by the primitive at `to`, either way: it can move
  /// there, and the later one overwrites no buffer that the earlier one uses.
  bool can_join(size_t from, size_t to) const;

  /// Whether `tensor` is the whole of a buffer that dies within the step.
  bool is_whole_temporary(const Tensor& tensor) const;
  /// A new buffer, which gets its memory with the others.
  Tensor temporary(const Shape& shape, DType dtype, Device device);

  // Positions hold during a pass: removals and insertions take effect at `close_gaps`.
  void replace(size_t position, Primitive primitive);
  void remove(size_t position);
  /// Puts `both` at `to`, and removes the work at `from`, whose origin it takes.
  void merge(size_t from, size_t to, Primitive both);
  /// Goes after any that were inserted there earlier. Until then it is no reader or writer.
  void insert_before(size_t position, Primitive primitive);
  bool is_removed(size_t position) const { return removed_[position]; }
  /// Grows with each replacement or removal.
  size_t edits() const { return edits_; }
  void close_gaps();
  /// Closes the gaps, and lets `change` point any tensor of any primitive elsewhere.
  void change_tensors(const std::function<void(Tensor&)>& change);
  /// `order` lists every position once. There must be no gaps.
  void reorder(const std::vector<size_t>& order);

 private:
  void set_listed(size_t position, bool listed);
  /// Returns whether any position has changed.
  bool compact();
  void list_all();

  std::unordered_map<const Storage*, size_t> buffer_by_stand_in_;
  size_t edits_ = 0;
  std::vector<bool> removed_;
  std::multimap<size_t, Primitive> inserted_;
  std::vector<std::vector<size_t>> readers_, writers_;
};

}  // namespace mezzo::capturing

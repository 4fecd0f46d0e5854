#pragma once

#include "mezzo/capture/graph/step_graph.h"

/// What the passes that join the repeats of a loop share.
namespace mezzo::capturing {

/// Fewer alike primitives than this are no loop.
inline constexpr size_t kLeastRepeats = 4;

/// Equal for primitives that differ only in where their tensors lie.
using Structure = std::vector<int64_t>;
Structure structure_of(const Primitive& primitive);

/// Alike tensors along a new first dimension, if they lie at even distances in one buffer.
std::optional<Tensor> as_stack(const Tensors& tensors);

/// Applies `rewrite`, which is given a limit on the size of stacks. Joined repeats are all alive at
/// once, so the limit is lowered until the step needs little more memory.
void rewrite_within_memory(StepGraph& graph,
                           const std::function<void(StepGraph&, int64_t most_bytes)>& rewrite);

/// Puts the tensors of alike primitives side by side, along a new first dimension. That is free
/// for temporaries, which are moved, and for evenly spaced views. Other inputs are copied.
class Stacker {
 public:
  /// With `shared_output`, every repeat counts as writing where the first does.
  explicit Stacker(StepGraph& graph, bool shared_output = false);

  /// Sorts repeats as the tensors lie that are side by side already, or else as those were made.
  void sort(std::span<size_t> repeats) const;
  /// How many of the repeats are worth joining at a time, with no stack above `most_bytes`.
  size_t most_to_join(std::span<const size_t> repeats, int64_t most_bytes) const;
  /// How many of the first repeats can be stacked without copying an output or anything large.
  size_t stackable(std::span<const size_t> repeats) const;
  /// The first of the stackable repeats, with each tensor replaced by a stack. A tensor that they
  /// share has stride 0 there. Nothing if moving one output has put another out of step.
  std::optional<Primitive> stacked(std::span<const size_t> repeats);

  /// A stack's entries joined end to end along their dimension `dim`, if that needs no copy.
  static std::optional<Tensor> try_join(const Tensor& stack, int dim);
  Tensor joined(const Tensor& stack, int dim);

  /// The copies that must run before the stacks made since the last call are read.
  std::vector<Primitive> take_copies() { return std::exchange(copies_, {}); }
  /// Closes the graph's gaps, and points all its primitives at the moved temporaries.
  void finish();

 private:
  /// One tensor field of each repeat.
  struct Column {
    Tensors tensors;
    bool written;
  };
  struct Place {
    std::shared_ptr<Storage> stack;
    int64_t byte_offset = 0;
  };

  Tensor located(const Tensor& tensor) const;
  std::vector<Column> columns_of(std::span<const size_t> repeats) const;
  size_t stackable_among(std::span<const size_t> repeats) const;
  size_t movable(const Tensors& tensors) const;
  Tensor move_together(const Tensors& tensors);
  Tensor copy_together(const Tensors& tensors);
  Tensor temporary_like(const Shape& shape, const Shape& model_strides, const Tensor& kind);

  StepGraph& graph_;
  bool shared_output_;
  /// For each buffer that the graph began with.
  std::vector<Place> places_;
  std::vector<bool> needs_alignment_;
  std::vector<Primitive> copies_;
};

}  // namespace mezzo::capturing

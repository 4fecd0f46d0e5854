#pragma once

#include "mezzo/cuda/jit/loop_arguments.h"

namespace mezzo::cuda {

/// Statements that compute `results[r][lane]` from `in0[lane]`, `in1[lane]` and so on, in type `T`.
std::string program_source(const Program& program);

/// For a kernel that adds offsets of its own, or has a say in how many elements a thread takes.
struct FormulaLimits {
  int most_lanes = 8;
  int64_t largest_offset = 0;
  int least_lanes = 1;
};

/// A formula specialised to one loop: how many elements a thread takes, and how it reaches each
/// tensor. It generates the `Formula` struct on which the map and reduce kernels are instantiated.
class FormulaKernel {
 public:
  /// `outputs_in_chunks` is false for a reduction, which stores single elements.
  FormulaKernel(const Formula& formula, const Tensors& outputs, Loop loop, bool outputs_in_chunks)
      : FormulaKernel(outputs_in_chunks ? outputs.size() : 0, formula, outputs, std::move(loop)) {}
  /// The first `stored` outputs are stored in chunks, and the others as single elements.
  FormulaKernel(size_t stored, const Formula& formula, const Tensors& outputs, Loop loop,
                FormulaLimits limits = {});

  int lanes() const { return lanes_; }
  const Loop& loop() const { return loop_; }
  size_t operands() const { return formula_.operands.size(); }
  /// Undefined for a slot that is no tensor, or that the program ignores.
  const Tensor& tensor(size_t slot) const;
  /// Whether a slot's chunks move as vectors.
  bool is_aligned(size_t slot) const { return access(slot) == Access::kAligned; }
  /// Whether every chunk has all its lanes.
  bool is_whole() const { return loop_.shape.back() % lanes_ == 0; }
  /// A bit for each operand that stays the same along dimensions [first, end).
  uint64_t fixed_along(int first, int end) const;
  /// Of the registers that one chunk of the operands takes, but for the `fixed` ones.
  int64_t bytes_of_chunk(uint64_t fixed) const;
  /// How many chunks a thread should load at once, a power of two, to have `bytes` in flight from
  /// the operands that are not `fixed`.
  int chunks_together(uint64_t fixed, int64_t bytes) const;

  void add_to(KernelKey& key) const;
  void add_to(Arguments& arguments) const;
  /// For a caller that has added sizes of its own.
  void add_slots_to(Arguments& arguments) const;
  std::string source() const;

 private:
  enum class Access : uint8_t { kAligned, kRepeated, kStrided };

  size_t slots() const { return loop_.strides.size(); }
  bool is_output(size_t slot) const { return slot >= formula_.operands.size(); }
  bool is_total(size_t slot) const { return slot >= formula_.operands.size() + stored_; }
  /// The most lanes, up to `lanes`, that one aligned access to a slot of stride 1 can serve.
  int aligned_lanes(size_t slot, int lanes) const;
  int choose_lanes(int most) const;
  Access access(size_t slot) const;

  /// The struct `Inputs`, with the functions that load it and compute from it.
  std::string inputs_source() const;
  std::string store_source() const;

  const Formula& formula_;
  const Tensors& outputs_;
  Loop loop_;
  size_t stored_;
  bool wide_index_;
  int lanes_;
};

}  // namespace mezzo::cuda

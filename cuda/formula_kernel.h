#pragma once

#include "mezzo/cuda/loop_arguments.h"

namespace mezzo::cuda {

/// A formula specialised to one loop: how many elements a thread takes, and how it reaches each
/// tensor. It generates the `Formula` struct on which the map and reduce kernels are instantiated.
class FormulaKernel {
 public:
  /// `outputs_in_chunks` is false for a reduction, which stores single elements.
  FormulaKernel(const Formula& formula, const Tensors& outputs, Loop loop, bool outputs_in_chunks);

  int lanes() const { return lanes_; }
  const Loop& loop() const { return loop_; }

  void add_to(KernelKey& key) const;
  void add_to(Arguments& arguments) const;
  std::string source() const;

 private:
  enum class Access : uint8_t { kAligned, kRepeated, kStrided };

  size_t slots() const { return loop_.strides.size(); }
  bool is_output(size_t slot) const { return slot >= formula_.operands.size(); }
  /// Undefined for a slot that is no tensor, or that the program ignores.
  const Tensor& tensor(size_t slot) const;
  /// The most lanes, up to `lanes`, that one aligned access to a slot of stride 1 can serve.
  int aligned_lanes(size_t slot, int lanes) const;
  int choose_lanes() const;
  Access access(size_t slot) const;

  std::string load_source(size_t slot) const;
  std::string body_source() const;
  std::string store_source() const;

  const Formula& formula_;
  const Tensors& outputs_;
  Loop loop_;
  bool outputs_in_chunks_;
  bool wide_index_;
  int lanes_;
};

}  // namespace mezzo::cuda

#pragma once

#include <memory>

#include "mezzo/core/primitives/region.h"
#include "mezzo/cuda/jit/formula_kernel.h"

/// What the kernels share that take any formula around a convolution, with sums.
namespace mezzo::cuda {

/// An epilogue or a prologue, as a loop over [groups, positions, channels]. A group is a sample or
/// the whole batch. The operands that change from position to position are its streams.
class FlatFormula {
 public:
  /// Null if some tensor cannot be seen so.
  static std::unique_ptr<FlatFormula> of_epilogue(const prim::Region& region, bool by_sample,
                                                  int64_t lanes);
  static std::unique_ptr<FlatFormula> of_prologue(const prim::Region& region, bool by_sample,
                                                  int64_t lanes);
  /// The first `given` operands are not loaded.
  FlatFormula(Formula formula, Tensors stored, const Shape& shape, size_t given, int64_t lanes);

  const FormulaKernel& kernel() const { return kernel_; }
  size_t instructions() const { return formula_.program->code().size(); }
  /// Of 16 bytes or fewer, in one chunk of the streams.
  int64_t pieces() const { return pieces_; }
  /// Of the registers that one chunk takes.
  int64_t fixed_bytes() const { return kernel_.bytes_of_chunk(~fixed_); }
  int64_t stream_bytes() const;

  bool has_aligned_streams() const;
  bool streams_lie_like_subject() const { return streams_lie_like(kernel_.tensor(0)); }
  bool streams_lie_like_last_output() const { return streams_lie_like(stored_.back()); }

  /// The `Formula`, and the `Loads` of cuda/conv/streamed_operands.cuh, in a namespace.
  std::string source(const char* name) const;
  void add_to(KernelKey& key) const { kernel_.add_to(key.add(fixed_)); }

 private:
  bool streams_lie_like(const Tensor& x) const;

  Formula formula_;
  Tensors stored_;
  FormulaKernel kernel_;
  /// A bit for each operand that is the same in all positions of a group.
  uint64_t fixed_;
  /// The slot of each, and the first of its pieces.
  std::vector<std::pair<size_t, int64_t>> streams_;
  int64_t pieces_ = 0;
};

/// The input's gradient, or for the other passes the output, with an epilogue that only keeps it.
prim::Region region_of_pass(prim::ConvolutionPass pass, const prim::Convolution& c);

/// Whether a region's sums fit in a thread's registers.
bool has_few_sums(const prim::Region& region);
/// That of the sums, in kernel source.
std::string type_of_sums(const prim::Region& region);
/// As the `Partials` of cuda/conv/region_sums.cuh.
void add_partials(Arguments& arguments, const prim::Region& region);

}  // namespace mezzo::cuda

#pragma once

#include <variant>

#include "mezzo/core/primitives/convolution.h"
#include "mezzo/core/primitives/map_reduce.h"
#include "mezzo/core/primitives/spatial.h"

namespace mezzo::prim {

/// An anchor, and an epilogue that a kernel applies to each element while it has it at hand: a GEMM
/// with its activation, say, or a loss with its gradient. It means its parts, in order.
struct Region {
  static constexpr const char* kName = "region";
  using Anchor = std::variant<Matmul, Convolve<ConvolutionPass::kOutput>,
                              Convolve<ConvolutionPass::kInputGradient>, Resample, CrossEntropy>;

  Anchor anchor;
  /// Over the shape of `subject()`, which is its first operand. Its other tensors have that rank.
  /// Of what the anchor writes, it reads only each element's own.
  Formula epilogue;
  /// The epilogue's first results are stored, and the others summed over the rows, as [1, columns].
  /// They share no memory with the rest, but see `keeps_subject`. A convolution's sums are
  /// [samples or 1, channels, parts, 1, 1], channels-last, and its terms may fall into any part.
  /// Those in float64 lose nothing of terms that are 16-bit values or their squares.
  Tensors stored, column_sums;
  /// Whether anything else reads the subject. If not, it may stay unwritten, or be `stored[0]`.
  bool keeps_subject = true;
  /// Optional, for a pointwise convolution: the map that makes what it convolves, which a kernel
  /// applies as it loads. That is its last output. All are stored, and none is an operand.
  Map prologue;

  bool has_prologue() const { return !prologue.outputs.empty(); }
  Region without_prologue() const { return {anchor, epilogue, stored, column_sums, keeps_subject}; }
  /// The anchor's result, or the logits of a loss.
  Tensor& subject();
  const Tensor& subject() const { return const_cast<Region*>(this)->subject(); }
  /// Such as "matmul_and_map".
  const char* name() const;

  /// Gives `run` the last part: a Map, or a MapReduce after a Map that clears any spare parts.
  template <class Run>
  void with_epilogue(const Run& run) const {
    if (column_sums.empty()) return stored.empty() ? void() : run(Map{epilogue, stored});
    if (const Map clearing = clear_spare_parts(); !clearing.outputs.empty()) run(clearing);
    run(sum_into_first_parts());
  }
  void visit(Fields& fields) {
    fields.settings(anchor.index(), keeps_subject, stored.size());
    if (has_prologue()) prologue.visit(fields);
    std::visit([&](auto& work) { work.visit(fields); }, anchor);
    fields.read(epilogue);
    fields.write(stored, column_sums);
  }

  Map clear_spare_parts() const;
  MapReduce sum_into_first_parts() const;
};

/// The service of a backend that runs regions.
struct RegionSupport {
  virtual ~RegionSupport() = default;
  /// Whether one kernel may well run it faster than its parts. Its tensors have no memory yet.
  virtual bool takes(const Region& region) = 0;
  /// How many parts the sums of a convolution's region should have, once it is taken.
  virtual int64_t sum_parts(const Region& /*region*/) { return 1; }
};

using RegionFamily = Family<Region>;

}  // namespace mezzo::prim

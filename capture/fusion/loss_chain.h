#pragma once

#include <set>

#include "mezzo/capture/loops/gathering.h"

namespace mezzo::capturing {

/// A large temporary matrix of which each row is made and used by itself.
struct RowBuffer {
  size_t buffer;
  Shape shape;
  DType dtype;

  /// The dimension of `x` that numbers the rows, if it is a block of whole columns.
  std::optional<int> row_dim(const Tensor& x) const {
    for (int dim = 0; dim < 2 && x.dim() == 2; ++dim) {
      if (x.size(dim) == shape[0] && x.stride(dim) == shape[1] &&
          (x.stride(1 - dim) == 1 || x.size(1 - dim) == 1) &&
          x.layout().offset + x.size(1 - dim) <= shape[1])
        return dim;
    }
    return std::nullopt;
  }
};

/// The work from a linear layer's input, through a fused loss, to that layer's gradients, where no
/// row of the logits needs another.
class LossChain {
 public:
  /// `position` is that of the loss.
  LossChain(const StepGraph& graph, size_t position);

  /// Empty if there is no such chain. The first writer of the logits is a GEMM, `layer`.
  Group members;
  size_t loss, layer = 0;
  int64_t rows = 0;
  /// The logits, and their gradient.
  std::vector<RowBuffer> buffers;

  /// Null for any other buffer.
  const RowBuffer* holder_of(const Tensor& x) const;
  /// Whether the rows are what a GEMM sums over, as for a weight's gradient.
  bool sums_over_rows(const prim::Matmul& gemm) const;

 private:
  std::optional<int> row_dim(const Tensor& x) const;
  /// Whether `x` can be cut along `dim`: it is another buffer, or has its rows there.
  bool is_cut_along(const Tensor& x, int dim) const;
  bool divides(const Formula& formula) const;
  bool divides(const prim::Map& map) const;
  bool divides(size_t position) const;
  /// Whether no member uses what another writes, but for the two buffers.
  bool share_nothing_else(const std::set<size_t>& users) const;

  const StepGraph& graph_;
};

/// The chains that are `wanted`, after moving the members of each next to each other.
std::vector<LossChain> gather_loss_chains(StepGraph& graph,
                                          const std::function<bool(const LossChain&)>& wanted);

}  // namespace mezzo::capturing

#pragma once

#include "mezzo/core/primitives/basic.h"
#include "mezzo/core/views.h"

namespace mezzo::prim {

/// The gradients of narrow layers' weights and biases, which are few sums over many rows. All the
/// GEMMs have one shape and one 16-bit dtype, and none reads what another writes.
struct TallGemms {
  static constexpr const char* kName = "tall_gemms";
  /// Both widths are multiples of the first. The sums of one GEMM fit a block's registers.
  static constexpr int64_t kWidthMultiple = 8, kMostWidth = 256, kMostSums = 1 << 15;
  static constexpr size_t kMostGemms = 16;

  /// All are contiguous.
  struct Gemm {
    /// [rows, m] and [rows, n].
    Tensor left, right;
    /// Float32 [m, n]: the transpose of `left`, times `right`.
    Tensor out;
    /// Optional float32 [1, m]: the total of the rows of `left`.
    Tensor column_sums;
  };
  std::vector<Gemm> gemms;

  /// Gives `run` each Matmul and each Reduce.
  template <class Run>
  void with_parts(const Run& run) const {
    for (const auto& [left, right, out, column_sums] : gemms) {
      run(Matmul{views::transposed(left), right, out});
      if (column_sums.defined())
        run(Reduce{Reduction::kSum, value_of(left), left.shape(), {column_sums}});
    }
  }
  int64_t multiplications() const {
    return std::ssize(gemms) * gemms[0].out.numel() * gemms[0].left.size(0);
  }
  void visit(Fields& fields) {
    for (Gemm& gemm : gemms) {
      fields.settings(gemm.column_sums.defined());
      fields.read(gemm.left, gemm.right);
      fields.write(gemm.out, gemm.column_sums);
    }
  }
};

using TallGemmsFamily = Family<TallGemms>;

}  // namespace mezzo::prim

#pragma once

#include "mezzo/core/dispatch.h"
#include "mezzo/core/map.h"
#include "mezzo/core/primitives/row_passes.h"

namespace mezzo {

/// Assembles a prim::RowPasses. The totals that it returns are written by `finish`; until then they
/// serve only as operands of later passes. Nothing here reaches the tape.
class Rows {
 public:
  /// `kept` is `shape` with size 1 in the dimensions along which rows run.
  Rows(const Shape& shape, const Shape& kept, DType dtype, Device device)
      : shape_(shape), kept_(kept), compute_(compute_type(dtype)), device_(device) {}
  /// The rows of `x` along one dimension.
  Rows(const Tensor& x, int dim) : Rows(x.shape(), x.shape().with(dim, 1), x.dtype(), x.device()) {}

  Tensor max(Formula terms) { return reduce(prim::Reduction::kMax, std::move(terms), 1)[0]; }
  Tensor sum(Formula terms, double scale = 1) { return sums(std::move(terms), scale)[0]; }
  /// One total for each result of the formula.
  Tensors sums(Formula terms, double scale = 1) {
    return reduce(prim::Reduction::kSum, std::move(terms), scale);
  }

  /// One sum over all the rows, of the shape `columns`, for each result of the formula.
  Tensors column_sums(Formula terms, const Shape& columns) {
    Tensors sums(terms.program->results().size());
    for (Tensor& sum : sums) sum = empty(columns, compute_, device_);
    terms.compute = compute_;
    passes_.column_sums.push_back({prim::Reduction::kSum, std::move(terms), shape_, sums});
    return sums;
  }

  void finish(Tensors outputs, Formula values) {
    values.compute = compute_;
    passes_.map = {std::move(values), std::move(outputs)};
    dispatch(std::move(passes_));
  }
  /// Into a new tensor, laid out like the first operand.
  Tensor finish(Formula values, DType dtype) {
    Tensor result = empty_result(values, dtype);
    finish({result}, std::move(values));
    return result;
  }

 private:
  Tensors reduce(prim::Reduction reduction, Formula terms, double scale) {
    Tensors totals(terms.program->results().size());
    for (Tensor& total : totals) total = empty(kept_, compute_, device_);
    terms.compute = compute_;
    passes_.reductions.push_back({reduction, std::move(terms), shape_, totals, scale});
    return totals;
  }

  Shape shape_, kept_;
  DType compute_;
  Device device_;
  prim::RowPasses passes_;
};

/// Sums each result of a formula down to `kept`, which has the formula's rank, in one pass.
inline Tensors sums_to(const Shape& kept, Formula terms, double scale = 1) {
  Tensors totals(terms.program->results().size());
  for (Tensor& total : totals)
    total = empty(kept, terms.compute, terms.operands[0].tensor.device());
  const Shape shape = terms.shape();
  dispatch(prim::Reduce{prim::Reduction::kSum, std::move(terms), shape, totals, scale});
  return totals;
}

}  // namespace mezzo

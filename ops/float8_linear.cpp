#include "mezzo/ops/float8_linear.h"

#include "mezzo/amp/half_copy.h"
#include "mezzo/autograd/higher_order.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/map.h"
#include "mezzo/core/primitives/float8.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/gemm_operands.h"
#include "mezzo/ops/matmul.h"
#include "mezzo/ops/view.h"

namespace mezzo {
namespace {

using prim::Float8Matrix;

struct WantedLayouts {
  bool values, transposed;
};

Float8Matrix quantized(const Tensor& x, DType format, WantedLayouts wanted,
                       const Tensor& column_sums = {}) {
  const int64_t rows = x.size(0), columns = x.size(1);
  const int64_t padded_rows = round_up(rows, Float8Matrix::kMultiple);
  if (x.stride(0) == 1 && x.stride(1) > 1 && rows == padded_rows && !column_sums.defined()) {
    const Float8Matrix turned =
        quantized(views::transposed(x), format, {wanted.transposed, wanted.values});
    return {turned.transposed, turned.values, turned.scale};
  }
  Float8Matrix cast{
      wanted.values ? empty(x.shape(), format, x.device()) : Tensor(),
      wanted.transposed ? empty({columns, padded_rows}, format, x.device()) : Tensor(),
      empty({}, kFloat32, x.device())};
  prim::Quantize work{.formula = value_of(x), .shape = x.shape(), .casts = {cast}};
  if (column_sums.defined()) {
    work.formula = formula([](Expr value) { return std::array{value, value}; }, x);
    work.column_sums = {column_sums};
  }
  dispatch(std::move(work));
  return cast;
}

/// One layout of a Float8Matrix.
struct ScaledRows {
  Tensor rows, scale;

  /// The matrix of which these are the transpose.
  Tensor widened_transpose() const {
    return views::transposed(evaluate(
        formula([](Expr x, Expr factor) { return x * factor; }, cast(rows, kFloat32), scale),
        kBFloat16));
  }
};

/// a b' + bias. The tensor cores' own accumulators lose digits as sums grow longer.
Tensor scaled_product(const ScaledRows& a, const ScaledRows& b, DType result, bool may_be_fast,
                      const Tensor& bias = {}) {
  constexpr int64_t kLongestFastSum = 8192;
  Tensor out = empty({a.rows.size(0), b.rows.size(0)}, result, a.rows.device());
  const prim::Matmul gemm{a.rows, views::transposed(b.rows), out, bias};
  dispatch(
      prim::ScaledMatmul{gemm, a.scale, b.scale, may_be_fast && a.rows.size(1) <= kLongestFastSum});
  return out;
}

/// The operands are private copies, which nothing can change before this runs.
struct Float8LinearBackward {
  ScaledRows input_columns, weight_columns;
  Shape input_shape;
  DType weight_type;

  Tensors operator()(const Tensor& grad, const Needs& needs) const {
    if (autograd::tape_backward()) return taped(grad, needs);
    const Tensor rows = views::as_rows(grad);
    if (!needs[0] && !needs[1]) return {{}, {}, grad};
    Tensors grads(3);
    if (needs[2]) grads[2] = empty({rows.size(1)}, kFloat32, rows.device());
    const auto [values, columns, scale] =
        quantized(rows, kFloat8E5M2, {needs[0], needs[1]}, grads[2]);
    if (needs[0]) {
      grads[0] = views::reshape(
          scaled_product({values, scale}, weight_columns, kBFloat16, /*may_be_fast=*/true),
          input_shape);
    }
    if (needs[1])
      grads[1] =
          scaled_product({columns, scale}, input_columns, weight_type, /*may_be_fast=*/false);
    return grads;
  }

  /// A pass that creates a graph multiplies in 16 bits.
  Tensors taped(const Tensor& grad, const Needs& needs) const {
    using autograd::as_input;
    Tensors grads{{}, {}, grad};
    if (needs[0]) grads[0] = matmul(grad, as_input(1, weight_columns.widened_transpose()));
    if (needs[1]) {
      const Shape matrix{grad.numel() / grad.size(-1), input_shape.back()};
      const Tensor input = views::corner(input_columns.widened_transpose(), matrix);
      grads[1] =
          matmul(transpose(reshape_for_reading(grad, {matrix[0], grad.size(-1)}), 0, 1),
                 reshape_for_reading(as_input(0, views::reshape(input, input_shape)), matrix));
    }
    return grads;
  }
};

}  // namespace

Tensor float8_linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const Float8Matrix input =
      quantized(cast(views::as_rows(x), kBFloat16), kFloat8E4M3, {true, needs_tape({weight})});
  const Float8Matrix matrix =
      quantized(amp::operand_for(weight, kBFloat16), kFloat8E4M3, {true, needs_tape({x})});
  const Tensor out = scaled_product(
      {input.values, input.scale}, {matrix.values, matrix.scale}, kBFloat16, /*may_be_fast=*/true,
      bias.defined() ? packed(amp::operand_for(bias, kBFloat16)) : bias);
  return record("linear", views::reshape(out, x.shape().with(x.dim() - 1, out.size(1))),
                {x, weight, bias},
                Float8LinearBackward{{input.transposed, input.scale},
                                     {matrix.transposed, matrix.scale},
                                     x.shape(),

                                     gradient_type(weight, kBFloat16)});
}

}  // namespace mezzo

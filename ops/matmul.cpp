#include "mezzo/ops/matmul.h"

#include "mezzo/amp/float8.h"
#include "mezzo/amp/half_copy.h"
#include "mezzo/autograd/higher_order.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/gemm.h"
#include "mezzo/core/map.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/float8_linear.h"
#include "mezzo/ops/gemm_operands.h"
#include "mezzo/ops/op.h"
#include "mezzo/ops/view.h"

namespace mezzo {
namespace {

using views::transposed;

const Op kMatmul("matmul", amp::Rule::kLow), kLinear("linear", amp::Rule::kLow);

/// Each operand is needed only for the other's gradient.
Saved save_for(const Tensor& other, const Tensor& operand) {
  return other.requires_grad() ? save(operand) : Saved();
}

/// Two matrices, or two equal batches.
Tensor matrix_gemm(const Tensor& a, const Tensor& b, DType dtype) {
  const Tensor left = amp::operand_for(a, dtype), right = amp::operand_for(b, dtype);
  const auto backward = [left = save_for(b, left), right = save_for(a, right),
                         a_type = gradient_type(a, dtype),
                         b_type = gradient_type(b, dtype)](const Tensor& grad, const Needs& needs) {
    if (autograd::tape_backward()) {
      using autograd::as_input;
      return Tensors{
          needs[0] ? matmul(grad, transpose(as_input(1, right.get()), -1, -2)) : Tensor(),
          needs[1] ? matmul(transpose(as_input(0, left.get()), -1, -2), grad) : Tensor()};
    }
    return Tensors{needs[0] ? multiply(grad, transposed(right.get()), a_type) : Tensor(),
                   needs[1] ? multiply(transposed(left.get()), grad, b_type) : Tensor()};
  };
  return record(kMatmul.name, multiply(left, right, dtype), {a, b}, backward);
}

Shape joined(Shape leading, const Shape& trailing) {
  for (int64_t size : trailing) leading.push_back(size);
  return leading;
}

Tensor batched_gemm(const Tensor& a, const Tensor& b, DType dtype) {
  const int64_t m = a.size(-2), k = a.size(-1), n = b.size(-1);
  if (a.dim() == 2 && b.dim() == 2) return matrix_gemm(a, b, dtype);
  if (b.dim() == 2) {
    const Tensor rows = reshape_for_reading(a, {batch_of(a).numel() * m, k});
    return view(matrix_gemm(rows, b, dtype), a.shape().with(a.dim() - 1, n));
  }
  const Shape batch = broadcast_shapes(kMatmul.name, batch_of(a), batch_of(b));
  const auto as_batch = [&](const Tensor& x, const Shape& matrix) {
    const Shape flat = joined({batch.numel()}, matrix);
    return x.shape() == flat ? x : reshape_for_reading(expand(x, joined(batch, matrix)), flat);
  };
  const Tensor result = matrix_gemm(as_batch(a, {m, k}), as_batch(b, {k, n}), dtype);
  return batch.size() == 1 ? result : view(result, joined(batch, {m, n}));
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b) {
  MEZZO_CHECK(a.dim() > 0 && b.dim() > 0 && a.size(-1) == b.size(b.dim() > 1 ? -2 : 0),
              "matmul: shapes ", a.shape(), " and ", b.shape(), " cannot be multiplied");
  const DType dtype = kMatmul.dtype_for({a, b});
  MEZZO_CHECK(dtype != kBool, "matmul: is not defined for bool");
  // A matrix that is a parameter makes this a linear layer, as in the first ports of GPT-2.
  if (b.dim() == 2 && b.impl().is_parameter && amp::multiplies_in_float8(a, b.size(1), dtype))
    return float8_linear(a, transpose(b, 0, 1), {});
  Tensor result =
      batched_gemm(a.dim() > 1 ? a : unsqueeze(a, 0), b.dim() > 1 ? b : unsqueeze(b, 1), dtype);
  if (a.dim() == 1) result = squeeze(result, Shape{-2});
  return b.dim() == 1 ? squeeze(result, Shape{-1}) : result;
}

Tensor mm(const Tensor& a, const Tensor& b) {
  MEZZO_CHECK(a.dim() == 2 && b.dim() == 2, "mm: expected two matrices, but got shapes ", a.shape(),
              " and ", b.shape());
  return matmul(a, b);
}

Tensor bmm(const Tensor& a, const Tensor& b) {
  MEZZO_CHECK(a.dim() == 3 && b.dim() == 3 && a.size(0) == b.size(0),
              "bmm: expected two equal batches of matrices, but got shapes ", a.shape(), " and ",
              b.shape());
  return matmul(a, b);
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  MEZZO_CHECK(x.dim() > 0 && weight.dim() == 2, "linear: input ", x.shape(),
              " needs a dimension, and weight ", weight.shape(), " two");
  const int64_t n = weight.size(0), k = weight.size(1);
  MEZZO_CHECK(x.size(-1) == k, "linear: input ", x.shape(), " has ", x.size(-1),
              " features, but weight ", weight.shape(), " expects ", k);
  MEZZO_CHECK(!bias.defined() || bias.shape() == Shape{n}, "linear: bias ", bias.shape(),
              " does not fit weight ", weight.shape());
  const DType dtype = kLinear.dtype_for({x, weight, bias});
  kLinear.check_floating(x);
  if (amp::multiplies_in_float8(x, n, dtype)) return float8_linear(x, weight, bias);

  // Padded once here, the operands serve all three GEMMs of a training step.
  const Tensor rows = views::as_rows(x);
  const int64_t m = rows.size(0), multiple = padding_multiple(m, k, n, dtype, x.device());
  const int64_t padded_k = round_up(k, multiple), padded_n = round_up(n, multiple);
  const Tensor input = zero_padded(rows, {m, padded_k}, dtype);
  const Tensor matrix = amp::operand_for(weight, {padded_n, padded_k}, dtype);
  const Tensor out = empty({m, padded_n}, dtype, x.device());
  multiply_into(out, input, transposed(matrix),
                bias.defined() ? packed(amp::operand_for(bias, {padded_n}, dtype)) : bias);

  const auto backward = [=, input = save_for(weight, input), matrix = save_for(x, matrix),
                         shape = x.shape(), x_type = gradient_type(x, dtype),
                         weight_type = gradient_type(weight, dtype)](const Tensor& grad,
                                                                     const Needs& needs) {
    Tensors grads(3);
    if (autograd::tape_backward()) {
      using autograd::as_input;
      if (needs[0]) grads[0] = matmul(grad, as_input(1, views::corner(matrix.get(), {n, k})));
      if (needs[1]) {
        const Tensor given = as_input(0, views::reshape(views::corner(input.get(), {m, k}), shape));
        grads[1] = matmul(transpose(reshape_for_reading(grad, {m, n}), 0, 1),
                          reshape_for_reading(given, {m, k}));
      }
      grads[2] = grad;
      return grads;
    }
    const Tensor padded = zero_padded(views::as_rows(grad), {m, padded_n}, dtype);
    if (needs[0])
      grads[0] =
          views::reshape(views::corner(multiply(padded, matrix.get(), x_type), {m, k}), shape);
    if (needs[1])
      grads[1] = views::corner(multiply(transposed(padded), input.get(), weight_type), {n, k});
    if (needs[2])
      grads[2] = views::corner(
          reduce_to({padded_n}, prim::Reduction::kSum, value_of(padded), compute_type(dtype)), {n});
    return grads;
  };
  const Tensor result = packed(views::corner(out, {m, n}));
  return record(kLinear.name, views::reshape(result, x.shape().with(x.dim() - 1, n)),
                {x, weight, bias}, backward);
}

}  // namespace mezzo

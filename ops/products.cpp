#include "mezzo/ops/products.h"

#include "mezzo/ops/arithmetic.h"
#include "mezzo/ops/convert.h"
#include "mezzo/ops/elementwise.h"
#include "mezzo/ops/logic.h"
#include "mezzo/ops/matmul.h"
#include "mezzo/ops/memory_format.h"
#include "mezzo/ops/reduction.h"
#include "mezzo/ops/statistics.h"
#include "mezzo/ops/view.h"

namespace mezzo {
namespace {

/// A distance from two squared lengths and their product. Rounding may leave the square negative.
const Elementwise kCdist(
    "cdist", Domain::kReals,
    [](Expr a, Expr b, Expr ab) { return sqrt(maximum(a + b - 2 * ab, 0)); },
    [](Expr g, Expr, Expr, Expr, Expr y) {
      const Expr half = where(y == 0, 0, g / (2 * y));
      return std::array{half, half, -2 * half};
    },
    amp::Rule::kFloat32);

void check_ranks(const char* op, const Tensor& a, int a_rank, const Tensor& b) {
  MEZZO_CHECK(a.dim() == a_rank && b.dim() == 1, op, ": expected a ",
              a_rank == 1 ? "vector" : "matrix", " and a vector, but got shapes ", a.shape(),
              " and ", b.shape());
}

Tensor add_product(const char* op, const Tensor& x, const Tensor& product, Scalar beta,
                   Scalar alpha) {
  MEZZO_CHECK(broadcasts_to(x.shape(), product.shape()), op, ": input ", x.shape(),
              " does not broadcast to the product ", product.shape());
  if (!is_floating(product.dtype())) {
    for (Scalar* factor : {&beta, &alpha}) *factor = factor->to<int64_t>();
  }
  Tensor addend = to(x, product.dtype());
  if (beta.to<double>() == 0) {
    addend = masked_fill(addend, logical_or(addend, true), 0);
  } else if (beta.to<double>() != 1) {
    addend = mul(addend, beta);
  }
  return nominally_contiguous(add(addend, product, alpha));
}

}  // namespace

Tensor dot(const Tensor& a, const Tensor& b) {
  check_ranks("dot", a, 1, b);
  return matmul(a, b);
}

Tensor mv(const Tensor& matrix, const Tensor& vector) {
  check_ranks("mv", matrix, 2, vector);
  return matmul(matrix, vector);
}

Tensor outer(const Tensor& a, const Tensor& b) {
  check_ranks("outer", a, 1, b);
  return mul(unsqueeze(a, 1), b);
}

Tensor addmm(const Tensor& x, const Tensor& a, const Tensor& b, Scalar beta, Scalar alpha) {
  return add_product("addmm", x, mm(a, b), beta, alpha);
}

Tensor baddbmm(const Tensor& x, const Tensor& a, const Tensor& b, Scalar beta, Scalar alpha) {
  return add_product("baddbmm", x, bmm(a, b), beta, alpha);
}

Tensor cdist(const Tensor& a, const Tensor& b, double p, std::optional<bool> by_matmul) {
  MEZZO_CHECK(a.dim() >= 2 && b.dim() >= 2 && a.size(-1) == b.size(-1), "cdist: shapes ", a.shape(),
              " and ", b.shape(), " must hold rows of one length");
  MEZZO_CHECK(p >= 0, "cdist: p must not be negative, but is ", p);
  kCdist.check_floating(a);
  const DType dtype = kCdist.dtype_for({a, b});
  // In 16 bits, the terms would cancel to nothing.
  const ModesGuard restore;
  modes().autocast = {};
  const Tensor x = to(a, compute_type(dtype)), y = to(b, compute_type(dtype));
  if (p != 2 || !by_matmul.value_or(std::max(a.size(-2), b.size(-2)) > 25))
    return to(vector_norm(sub(unsqueeze(x, -2), unsqueeze(y, -3)), p, {-1}), dtype);
  return to(kCdist(sum(square(x), {-1}, true), unsqueeze(sum(square(y), {-1}), -2),
                   matmul(x, transpose(y, -1, -2))),
            dtype);
}

}  // namespace mezzo

#include "mezzo/core/gemm.h"

#include "mezzo/core/backend.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/map.h"
#include "mezzo/core/modes.h"
#include "mezzo/core/views.h"

namespace mezzo {
namespace {

Shape with_matrix(const Tensor& x, int64_t rows, int64_t columns) {
  return x.shape().with(x.dim() - 2, rows).with(x.dim() - 1, columns);
}

Tensor sum_of_products(const Tensor& a, const Tensor& b, DType result) {
  const Tensor rows = views::unsqueeze(a, a.dim() - 1);
  const Tensor columns = views::unsqueeze(views::transposed(b), b.dim() - 2);
  Formula gemms = formula([](Expr x, Expr y) { return x * y; }, rows, columns);
  const Shape kept = gemms.shape().with(a.dim(), 1);
  const Tensor sums = reduce_to(kept, prim::Reduction::kSum, std::move(gemms), result);
  return views::select(sums, a.dim(), 0);
}

}  // namespace

void multiply_into(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& bias,
                   bool accumulate) {
  if (out.numel() == 0) return;
  if (a.size(-1) > 0) {
    dispatch(prim::Matmul{a, b, out, bias, accumulate, allow_tf32().matmul});
  } else {
    store(out, formula([](Expr old, Expr added) { return old + added; },
                       accumulate ? Operand(out) : Operand(0), Operand::optional(bias, 0)));
  }
}

int64_t padding_multiple(int64_t m, int64_t k, int64_t n, DType dtype, Device device) {
  // Misaligned GEMMs run at about a third of the speed. Under these sizes that costs less than
  // the copies would.
  constexpr int64_t kLeastWork = int64_t{1} << 28, kLeastSize = 32;
  if (m * k * n < kLeastWork || std::min({m, k, n}) < kLeastSize) return 1;
  if (dtype == kFloat64 || (dtype == kFloat32 && !allow_tf32().matmul)) return 1;
  return backend(device).row_multiple(dtype);
}

Tensor multiply(const Tensor& a, const Tensor& b, DType result) {
  if (!is_floating(a.dtype())) return sum_of_products(a, b, result);
  const int64_t m = a.size(-2), k = a.size(-1), n = b.size(-1);
  const int64_t batch = a.dim() == 3 ? a.size(0) : 1;
  // Copies of many small matrices take longer than their GEMMs, for which a GPU has a kernel that
  // needs no alignment.
  constexpr int64_t kSmallSize = 256;
  const bool is_small_batch = batch > 1 && is_half(a.dtype()) && std::min({m, k, n}) < kSmallSize;
  const int64_t multiple =
      is_small_batch ? 1 : padding_multiple(batch * m, k, n, a.dtype(), a.device());
  // Only a size along which memory runs has to be a multiple.
  const bool a_by_rows = a.stride(-1) == 1, b_by_rows = b.stride(-1) == 1;
  const int64_t padded_m = a_by_rows ? m : round_up(m, multiple);
  const int64_t padded_k = !a_by_rows && b_by_rows ? k : round_up(k, multiple);
  const int64_t padded_n = round_up(n, multiple);
  const auto pad = [](const Tensor& x, bool by_rows, int64_t rows, int64_t columns) {
    if (by_rows) return zero_padded(x, with_matrix(x, rows, columns), x.dtype());
    return views::transposed(
        zero_padded(views::transposed(x), with_matrix(x, columns, rows), x.dtype()));
  };
  const Tensor out = empty(with_matrix(a, padded_m, padded_n), result, a.device());
  multiply_into(out, pad(a, a_by_rows, padded_m, padded_k), pad(b, b_by_rows, padded_k, padded_n));
  return packed(views::corner(out, with_matrix(a, m, n)));
}

}  // namespace mezzo

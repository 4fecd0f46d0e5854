#include "mezzo/ops/nearest_code.h"

#include <limits>

#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/primitives/nearest_code.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/keeping_op.h"

namespace mezzo {
namespace {

const KeepingOp kNearestCode("nearest_code");

}  // namespace

Tensor nearest_code(const Tensor& x, const Tensor& codes) {
  kNearestCode.check_floating(x);
  kNearestCode.check_floating(codes);
  check_same_device(kNearestCode.name, {x, codes});
  MEZZO_CHECK(codes.dim() == 2 && x.dim() > 0 && x.size(-1) == codes.size(1),
              "nearest_code: expected vectors [..., width] and codes [count, width], but got ",
              x.shape(), " and ", codes.shape());
  MEZZO_CHECK(codes.size(0) > 0 && codes.size(0) <= std::numeric_limits<int32_t>::max() / 2,
              "nearest_code: there must be from 1 to 2^30 codes, but there are ", codes.size(0));
  const Tensor rows = views::as_rows(packed(x));
  const Tensor nearest = empty({rows.size(0)}, kInt64, x.device());
  dispatch(prim::NearestCode{
      rows, packed(codes, compute_type(promote_types(x.dtype(), codes.dtype()))), nearest});
  return views::reshape(nearest, {x.shape().begin(), x.shape().end() - 1});
}

}  // namespace mezzo

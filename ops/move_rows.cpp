#include "mezzo/ops/move_rows.h"

#include "mezzo/autograd/engine.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/lookup.h"
#include "mezzo/ops/keeping_op.h"

namespace mezzo {
namespace {

const KeepingOp kTakeRows("take_rows"), kPlaceRows("place_rows");

prim::Lookup rows_at(const Op& op, const Tensor& x, const Tensor& positions) {
  check_same_device(op.name, {x, positions});
  return {op.name, 0, slice_positions(positions, x.shape(), 0)};
}

}  // namespace

Tensor take_rows(const Tensor& x, const Tensor& positions) {
  return record(kTakeRows.name, gathered(x, rows_at(kTakeRows, x, positions)), {x},
                [count = x.size(0), positions = save(positions)](const Tensor& grad) {
                  autograd::tape_backward();
                  return place_rows(grad, positions.get(), count);
                });
}

Tensor place_rows(const Tensor& x, const Tensor& positions, int64_t count, Scalar padding) {
  MEZZO_CHECK(positions.numel() == x.size(0), kPlaceRows.name, ": got ", positions.numel(),
              " positions for the rows of ", x.shape());
  const Tensor result = filled(x.shape().with(0, count), padding, x.dtype(), x.device());
  dispatch(prim::Scatter{result, rows_at(kPlaceRows, x, positions), x});
  return record(kPlaceRows.name, result, {x}, [positions = save(positions)](const Tensor& grad) {
    autograd::tape_backward();
    return take_rows(grad, positions.get());
  });
}

}  // namespace mezzo

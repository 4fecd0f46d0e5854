#include "mezzo/ops/picking.h"

#include "mezzo/autograd/aliasing.h"
#include "mezzo/autograd/higher_order.h"
#include "mezzo/autograd/tape.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/dispatch.h"
#include "mezzo/core/lookup.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/convert.h"
#include "mezzo/ops/memory_format.h"

namespace mezzo {
namespace {

/// A lookup that is kept for a backward pass.
class SavedLookup {
 public:
  explicit SavedLookup(prim::Lookup lookup)
      : index_(save(std::exchange(lookup.index, {}))), rest_(std::move(lookup)) {}

  prim::Lookup get() const { return {rest_.op, rest_.dim, index_.get(), rest_.allow_negative}; }

 private:
  Saved index_;
  prim::Lookup rest_;
};

void scatter_into(const Tensor& target, const prim::Lookup& lookup, const Tensor& source) {
  dispatch(prim::Scatter{target, lookup, views::expand(source, lookup.index.shape())});
}

}  // namespace

Tensor record_picked(const Tensor& values, const Tensor& x, const prim::Lookup& lookup,
                     bool distinct) {
  if (!needs_tape({x})) return values;
  const auto backward = [layout = x.layout(), saved = SavedLookup(lookup),
                         distinct](const Tensor& grad) {
    const prim::Lookup places = saved.get();
    const DType dtype =
        distinct ? grad.dtype() : dtype_for_sums(grad.dtype(), layout.shape, places);
    Tensor sums =
        empty_strided(layout.shape, strides_in_order(layout.shape, layout), dtype, grad.device());
    fill(sums, 0);
    const Tensor terms = views::reshape(grad, places.index.shape());
    distinct ? scatter_into(sums, places, terms) : scatter_add_into(sums, places, terms);
    return sums;
  };
  const auto forward = [shape = values.shape(), saved = SavedLookup(lookup)](const Tensor& whole) {
    return views::reshape(gathered(whole, saved.get()), shape);
  };
  return record(lookup.op, values, {x}, autograd::linear_backward(backward, forward));
}

Tensor pick(const Tensor& x, const prim::Lookup& lookup) {
  check_same_device(lookup.op, {x, lookup.index});
  const Tensor values = nominally_contiguous(empty_in_order(lookup.index.shape(), x.layout(), x));
  dispatch(prim::Gather{x, lookup, values});
  return record_picked(values, x, lookup);
}

const Tensor& put_(const Tensor& target, prim::Lookup lookup, const Operand& source,
                   bool accumulate) {
  const char* op = lookup.op;
  const Tensor& given = source.tensor;
  const bool taped = is_floating(target.dtype()) && needs_tape({target, given});
  autograd::check_writable(op, target, taped);
  MEZZO_CHECK(!target.layout().repeats_elements(), op,
              ": cannot write to an expanded tensor, whose elements share memory; clone it first");
  Tensor values = source.is_tensor() ? cast(given, target.dtype())
                                     : filled({}, source.scalar, target.dtype(), target.device());
  if (values.dim() == 0) values = on_device(values, target.device());
  check_same_device(op, {target, lookup.index, values});
  for (Tensor* input : {&values, &lookup.index}) {
    if (input->storage() == target.storage()) *input = copy_of(*input);
  }
  accumulate ? scatter_add_into(target, lookup, values) : scatter_into(target, lookup, values);
  if (!taped) return target;

  const auto backward = [accumulate, saved = SavedLookup(lookup)](const Tensor& grad,
                                                                  const Needs& needs) {
    const prim::Lookup places = saved.get();
    if (autograd::tape_backward())
      return Tensors{accumulate ? grad : put_(clone(grad), places, 0, false), pick(grad, places)};
    Tensors grads{grad, needs[1] ? gathered(grad, places) : Tensor()};
    if (needs[0] && !accumulate) {
      grads[0] = copy_of(grad);
      scatter_into(grads[0], places, filled({}, 0, grad.dtype(), grad.device()));
    }
    return grads;
  };
  autograd::adopt_history(target, record(op, target.detach(), {target, given}, backward));
  return target;
}

}  // namespace mezzo

#include "mezzo/ops/convert.h"

#include <numeric>

#include "mezzo/autograd/aliasing.h"
#include "mezzo/autograd/engine.h"
#include "mezzo/core/copy.h"
#include "mezzo/core/map.h"
#include "mezzo/core/nominal_layout.h"
#include "mezzo/core/views.h"
#include "mezzo/ops/keeping_op.h"

namespace mezzo {
namespace {

const KeepingOp kTo("to"), kContiguous("contiguous"), kClone("clone"), kCopy("copy_"),
    kFill("fill_");

/// The engine converts a gradient to its input's dtype, device and shape.
constexpr auto kPassThrough = [](const Tensor& grad) { return grad; };

Tensor record_copy(const Op& op, const Tensor& result, const Tensor& x) {
  return result.is(x) ? x : record(op.name, result, {x}, kPassThrough);
}

Tensor copy_in_format(const Op& op, const Tensor& x, MemoryFormat format) {
  const Tensor result = empty_in_format(x, format, x.dtype(), x.device());
  copy(result, x);
  return record_copy(op, result, x);
}

template <class Write>
const Tensor& replace_contents(const char* op, const Tensor& target, const Tensor& source,
                               const Write& write) {
  autograd::check_writable(op, target, is_floating(target.dtype()) && needs_tape({target, source}));
  write();
  const auto backward = [](const Tensor& grad, const Needs& needs) {
    autograd::tape_backward();
    // Zeros, so that what produced the old contents still gets a gradient, as in PyTorch.
    return Tensors{needs[0]
                       ? views::expand(filled({}, 0, grad.dtype(), grad.device()), grad.shape())
                       : Tensor(),
                   grad};
  };
  if (needs_tape({target, source}))
    autograd::adopt_history(target, record(op, target.detach(), {target, source}, backward));
  return target;
}

}  // namespace

Tensor to(const Tensor& x, DType dtype) { return record_copy(kTo, cast(x, dtype), x); }
Tensor to(const Tensor& x, Device device) { return record_copy(kTo, on_device(x, device), x); }

Tensor contiguous(const Tensor& x, MemoryFormat format) {
  if (!is_contiguous(x, format)) return copy_in_format(kContiguous, x, format);
  materialize_layout(x);
  return x;
}

Tensor clone(const Tensor& x, MemoryFormat format) { return copy_in_format(kClone, x, format); }

const Tensor& copy_(const Tensor& target, const Tensor& source) {
  MEZZO_CHECK(broadcasts_to(source.shape(), target.shape()), "copy_: shape ", source.shape(),
              " does not broadcast to ", target.shape());
  return replace_contents(kCopy.name, target, source, [&] { copy(target, source); });
}

const Tensor& fill_(const Tensor& target, Scalar value) {
  return replace_contents(kFill.name, target, {}, [&] { fill(views::distinct(target), value); });
}

const Tensor& overwrite(const char* op, const Tensor& target, Formula values) {
  Shape order = target.shape();
  std::iota(order.begin(), order.end(), 0);
  if (std::ranges::none_of(values.operands, &Operand::is_tensor)) {
    const Shape& strides = nominal_layout(target).strides;
    std::ranges::stable_sort(order, std::greater(), [&](int64_t d) { return strides[d]; });
  }
  return replace_contents(op, target, {},
                          [&] { store(views::permute(target, order), std::move(values)); });
}

}  // namespace mezzo

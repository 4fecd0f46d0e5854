#include "mezzo/core/copy.h"

#include <cstring>

#include "mezzo/core/dispatch.h"
#include "mezzo/core/map.h"
#include "mezzo/core/nominal_layout.h"
#include "mezzo/core/origin.h"
#include "mezzo/core/recorder.h"
#include "mezzo/core/views.h"

namespace mezzo {

void fill(const Tensor& target, Scalar value) {
  Formula formula = value_of(value);
  if (is_floating(target.dtype())) formula.compute = compute_type(target.dtype());
  store(target, std::move(formula));
}

Tensor filled(const Shape& shape, Scalar value, DType dtype, Device device) {
  Tensor result = empty(shape, dtype, device);
  fill(result, value);
  return result;
}

void copy(const Tensor& target, const Tensor& source) {
  const bool same_bytes = target.device() != source.device() && target.dtype() == source.dtype() &&
                          target.shape() == source.shape() &&
                          target.strides() == source.strides() && target.layout().is_dense();
  if (same_bytes) {
    dispatch(prim::Transfer{source, target});
  } else {
    store(target, value_of(on_device(source, target.device())));
  }
}

Tensor copy_of(const Tensor& x, std::optional<DType> dtype) {
  return evaluate(value_of(x), dtype.value_or(x.dtype()));
}

Tensor cast(const Tensor& x, DType dtype) { return x.dtype() == dtype ? x : copy_of(x, dtype); }

Tensor packed(const Tensor& x, std::optional<DType> dtype) {
  if (x.is_contiguous() && dtype.value_or(x.dtype()) == x.dtype()) return x;
  Tensor result = empty(x.shape(), dtype.value_or(x.dtype()), x.device());
  copy(result, x);
  return result;
}

Tensor on_device(const Tensor& x, Device device) {
  if (x.device() == device) return x;
  const Tensor source = x.layout().is_dense() ? x : copy_of(x);
  Tensor result = empty_strided(source.shape(), source.strides(), source.dtype(), device);
  dispatch(prim::Transfer{source, result});
  return inherit_nominal_strides(result, source);
}

Tensor zero_padded(const Tensor& x, const Shape& shape, DType dtype) {
  if (x.shape() == shape) return cast(x, dtype);
  Tensor result = empty(shape, dtype, x.device());
  copy_with_zero_padding(result, x);
  return result;
}

void copy_with_zero_padding(const Tensor& target, const Tensor& source) {
  Tensor rest = target;
  for (int d = 0; d < source.dim(); ++d) {
    const int64_t used = source.shape()[d], margin = target.shape()[d] - used;
    if (margin == 0) continue;
    fill(views::slice(rest, d, used, margin), 0);
    rest = views::slice(rest, d, 0, used);
  }
  copy(rest, source);
}

Tensor from_host(std::span<const std::byte> data, const Shape& shape, DType dtype, Device device) {
  const Recorder::Scope unrecorded(nullptr);
  const Tensor result = empty(shape, dtype);
  MEZZO_CHECK(std::ssize(data) == result.storage()->bytes(), "tensor: ", data.size(),
              " bytes do not fill a ", dtype, " tensor of shape ", shape);
  if (!data.empty()) std::memcpy(result.data(), data.data(), data.size());
  return on_device(result, device);
}

Tensor to_host(const Tensor& x, std::optional<DType> dtype) {
  forbid_skipping("reads a tensor's value on the host");
  x.storage()->check_not_stale();
  run_queues(x.storage()->queues_before(/*is_write=*/false));
  const ActivityScope activity(Activity::kWaiting, "read on the host");
  const Recorder::Scope unrecorded(nullptr);
  return packed(on_device(x, kCPU), dtype);
}

Scalar Tensor::item() const {
  MEZZO_CHECK(numel() == 1, "item: a tensor of shape ", shape(), " has ", numel(),
              " elements, not one");
  if (is_floating(dtype())) return to_vector<double>(*this)[0];
  const int64_t value = to_vector<int64_t>(*this)[0];
  return dtype() == kBool ? Scalar(value != 0) : Scalar(value);
}

}  // namespace mezzo

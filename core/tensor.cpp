#include "mezzo/core/tensor.h"

#include "mezzo/core/gradient_watch.h"
#include "mezzo/core/nominal_layout.h"

namespace mezzo {
namespace {

void watch_gradient(const Tensor& owner, bool reading) {
  if (Recorder* recorder = Recorder::current()) {
    recorder->watch<GradientWatch>(&owner.impl().grad, owner, reading);
  }
}

int64_t checked_bytes(const Shape& shape, DType dtype) {
  int64_t bytes = shape.contains(0) ? 0 : size_of(dtype);
  for (int64_t size : shape) {
    MEZZO_CHECK(size >= 0, "shape ", shape, " has a negative size");
    MEZZO_CHECK_AS(OutOfMemoryError, !__builtin_mul_overflow(bytes, size, &bytes),
                   "out of memory: no device can hold a ", dtype, " tensor of shape ", shape);
  }
  return bytes;
}

}  // namespace

bool Layout::is_contiguous() const {
  int64_t expected = 1;
  for (int d = shape.size() - 1; d >= 0; --d) {
    if (shape[d] != 1 && strides[d] != expected) return shape.numel() == 0;
    expected *= shape[d];
  }
  return true;
}

bool Layout::is_dense() const {
  if (is_contiguous()) return true;
  const Shape dense = strides_like(shape, strides);
  for (int d = 0; d < shape.size(); ++d) {
    if (shape[d] != 1 && strides[d] != dense[d]) return false;
  }
  return true;
}

bool Layout::repeats_elements() const {
  for (int d = 0; d < shape.size(); ++d) {
    if (shape[d] > 1 && strides[d] == 0) return shape.numel() > 0;
  }
  return false;
}

bool Layout::may_overlap() const {
  // Without overlap, each dimension steps past all that those of smaller strides reach.
  for (int d = 0; d < shape.size(); ++d) {
    if (shape[d] <= 1 || strides[d] == 0) continue;
    int64_t reach = 0;
    for (int other = 0; other < shape.size(); ++other) {
      if (other != d && std::abs(strides[other]) <= std::abs(strides[d]))
        reach += (shape[other] - 1) * std::abs(strides[other]);
    }
    if (reach >= std::abs(strides[d])) return shape.numel() > 0;
  }
  return false;
}

int64_t Layout::span() const {
  int64_t distance = 0;
  for (int d = 0; d < shape.size(); ++d) {
    distance += std::max<int64_t>(shape[d] - 1, 0) * std::abs(strides[d]);
  }
  return distance;
}

Tensor::Tensor(std::shared_ptr<Storage> storage, DType dtype, const Layout& layout)
    : impl_(std::make_shared<TensorImpl>(std::move(storage), dtype, layout)) {}

int Tensor::existing_dim(int64_t dim) const {
  MEZZO_CHECK_AS(IndexError, !shape().empty(), "a scalar tensor has no dimension ", dim);
  return wrap_dim("size", dim, shape().size());
}

void Tensor::refuse_element_type() const {
  fail("data: the pointer's type is not that of the elements of a tensor of ", describe(*this),
       "; convert it with `to` first");
}

void Tensor::take_nominal_layout() const { materialize_layout(*this); }

Tensor Tensor::detach() const {
  return nominal_view(*this, [](const Tensor& x) { return x.alias(x.layout()); });
}

Tensor Tensor::unchecked() const {
  Tensor data = detach();
  data.impl().is_unchecked = true;
  return data;
}

void Tensor::set_data(const Tensor& data) const {
  TensorImpl& self = impl();
  self.storage = data.storage();
  self.dtype = data.dtype();
  self.layout = data.layout();
  self.half_copy = nullptr;
  set_nominal_view(*this, data, nominal_layout(data));
  invalidate_recordings();
}

const Tensor& Tensor::grad() const {
  watch_gradient(*this, /*reading=*/true);
  return impl().grad;
}

void Tensor::set_grad(const Tensor& grad) const {
  MEZZO_CHECK(!grad.defined() ||
                  (grad.shape() == shape() && grad.dtype() == dtype() && grad.device() == device()),
              "grad: a gradient of ", describe(grad), " does not fit a tensor of ",
              describe(*this));
  watch_gradient(*this, /*reading=*/false);
  if (grad.defined() && impl().is_parameter) tie_layouts(grad, *this);
  impl().grad = grad;
}

Tensor empty(const Shape& shape, DType dtype, Device device) {
  return empty_strided(shape, contiguous_strides(shape), dtype, device);
}

Tensor empty_strided(const Shape& shape, const Shape& strides, DType dtype, Device device) {
  return {std::make_shared<Storage>(device, checked_bytes(shape, dtype)), dtype, {shape, strides}};
}

Tensor empty_like(const Tensor& model, std::optional<DType> dtype) {
  const Shape& shape = model.shape();
  Tensor result = empty_strided(
      shape,
      model.is_contiguous() ? contiguous_strides(shape) : strides_like(shape, model.strides()),
      dtype.value_or(model.dtype()), model.device());
  inherit_nominal_strides(result, model);
  return result;
}

std::string describe(const Tensor& tensor) {
  return concat(tensor.dtype(), ' ', tensor.shape(), " on ", tensor.device());
}

}  // namespace mezzo

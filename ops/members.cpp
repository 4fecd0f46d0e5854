// Tensor declares these so that C++ models read like PyTorch's. Nothing below ops/ may call them.

#include "mezzo/autograd/engine.h"
#include "mezzo/ops/convert.h"
#include "mezzo/ops/factories.h"
#include "mezzo/ops/logic.h"
#include "mezzo/ops/reduction.h"
#include "mezzo/ops/subscript.h"
#include "mezzo/ops/view.h"

namespace mezzo {
namespace {

void assign_elements(const Tensor& target, const Operand& values) {
  const bool is_seen = target.handle().use_count() > 1 || target.storage().use_count() > 1 ||
                       target.storage()->is_exposed();
  MEZZO_CHECK(is_seen, "assignment: the left side is a temporary copy (", describe(target),
              "), so the write would be lost; to write through a mask or a tensor of indices, use "
              "index_put_");
  target.index_put_({}, values);
}

}  // namespace

void Tensor::backward(const Tensor& gradient, std::optional<bool> retain_graph,
                      bool create_graph) const {
  autograd::backward({*this}, {gradient}, retain_graph.value_or(create_graph), {}, create_graph);
}
Tensor& Tensor::operator=(const Tensor& source) && {
  assign_elements(*this, source);
  return *this;
}
Tensor& Tensor::operator=(Scalar value) && {
  assign_elements(*this, value);
  return *this;
}

Tensor Tensor::to(const TensorOptions& options, bool /*non_blocking*/, bool copy) const {
  const Tensor result =
      mezzo::to(mezzo::to(*this, options.device_or(device())), options.dtype_or(dtype()));
  return copy && result.is(*this) ? clone() : result;
}
Tensor Tensor::to(DType dtype) const { return mezzo::to(*this, dtype); }
Tensor Tensor::to(Device device, bool non_blocking, bool copy) const {
  return to(TensorOptions(device), non_blocking, copy);
}
Tensor Tensor::to(Device device, DType dtype, bool non_blocking, bool copy) const {
  return to(TensorOptions(dtype, device), non_blocking, copy);
}
Tensor Tensor::clone() const { return mezzo::clone(*this); }
Tensor Tensor::clone(MemoryFormat format) const { return mezzo::clone(*this, format); }
Tensor Tensor::contiguous() const { return mezzo::contiguous(*this); }
Tensor Tensor::contiguous(MemoryFormat format) const { return mezzo::contiguous(*this, format); }
bool Tensor::is_contiguous(MemoryFormat format) const {
  return mezzo::is_contiguous(*this, format);
}
const Tensor& Tensor::copy_(const Tensor& source, bool /*non_blocking*/) const {
  return mezzo::copy_(*this, source);
}

Tensor Tensor::new_empty(const Shape& shape, const TensorOptions& options) const {
  return empty(shape, completed_by(options, *this));
}
Tensor Tensor::new_full(const Shape& shape, Scalar value, const TensorOptions& options) const {
  return full(shape, value, completed_by(options, *this));
}
Tensor Tensor::new_zeros(const Shape& shape, const TensorOptions& options) const {
  return new_full(shape, 0, options);
}
Tensor Tensor::new_ones(const Shape& shape, const TensorOptions& options) const {
  return new_full(shape, 1, options);
}

Tensor Tensor::view(const Shape& shape) const { return mezzo::view(*this, shape); }
Tensor Tensor::reshape(const Shape& shape) const { return mezzo::reshape(*this, shape); }
Tensor Tensor::expand_as(const Tensor& other) const { return mezzo::expand(*this, other.shape()); }
Tensor Tensor::flatten(int64_t start_dim, int64_t end_dim) const {
  return mezzo::flatten(*this, start_dim, end_dim);
}
Tensor Tensor::transpose(int64_t dim0, int64_t dim1) const {
  return mezzo::transpose(*this, dim0, dim1);
}
Tensor Tensor::t() const {
  MEZZO_CHECK(dim() <= 2, "t: a tensor of shape ", shape(), " is no matrix; use transpose");
  return transpose(0, -1);
}
Tensor Tensor::permute(const Shape& dims) const { return mezzo::permute(*this, dims); }
Tensor Tensor::narrow(int64_t dim, int64_t start, int64_t length) const {
  return mezzo::narrow(*this, dim, start, length);
}
Tensor Tensor::slice(int64_t dim, std::optional<int64_t> start, std::optional<int64_t> end,
                     int64_t step) const {
  const indexing::Slice range(start, end, step);
  return mezzo::slice(*this, dim, range.start, range.stop, step);
}
Tensor Tensor::unsqueeze(int64_t dim) const { return mezzo::unsqueeze(*this, dim); }

Tensor Tensor::operator[](int64_t index) const { return mezzo::select(*this, 0, index); }
Tensor Tensor::operator[](const Tensor& index) const { return this->index({index}); }
Tensor Tensor::operator[](std::initializer_list<indexing::TensorIndex> indices) const {
  return index(indices);
}
Tensor Tensor::index_put(const Subscripts& indices, const Operand& values, bool accumulate) const {
  return clone().index_put_(indices, values, accumulate);
}

Tensor Tensor::where(const Tensor& condition, const Operand& otherwise) const {
  return mezzo::where(condition, *this, otherwise);
}
Tensor Tensor::sum(const Shape& dims, bool keepdim, std::optional<DType> dtype) const {
  return mezzo::sum(*this, dims, keepdim, dtype);
}
Tensor Tensor::mean(const Shape& dims, bool keepdim, std::optional<DType> dtype) const {
  return mezzo::mean(*this, dims, keepdim, dtype);
}

}  // namespace mezzo

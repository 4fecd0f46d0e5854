// Tensor declares these so that C++ models read like PyTorch's. Nothing below ops/ may call them.

#include "mezzo/autograd/engine.h"
#include "mezzo/ops/convert.h"
#include "mezzo/ops/index.h"
#include "mezzo/ops/reduction.h"
#include "mezzo/ops/view.h"

namespace mezzo {

void Tensor::backward(const Tensor& gradient, bool retain_graph) const {
  autograd::backward({*this}, {gradient}, retain_graph);
}
Tensor& Tensor::operator=(const Tensor& source) && {
  mezzo::copy_(*this, without_leading_ones(source, dim()));
  return *this;
}
Tensor& Tensor::operator=(Scalar value) && {
  fill_(*this, value);
  return *this;
}

Tensor Tensor::to(DType dtype) const { return mezzo::to(*this, dtype); }
Tensor Tensor::to(Device device) const { return mezzo::to(*this, device); }
Tensor Tensor::clone() const { return mezzo::clone(*this); }
Tensor Tensor::contiguous() const { return mezzo::contiguous(*this); }
Tensor Tensor::view(const Shape& shape) const { return mezzo::view(*this, shape); }
Tensor Tensor::reshape(const Shape& shape) const { return mezzo::reshape(*this, shape); }
Tensor Tensor::flatten(int64_t start_dim, int64_t end_dim) const {
  return mezzo::flatten(*this, start_dim, end_dim);
}
Tensor Tensor::transpose(int64_t dim0, int64_t dim1) const {
  return mezzo::transpose(*this, dim0, dim1);
}
Tensor Tensor::permute(const Shape& dims) const { return mezzo::permute(*this, dims); }
Tensor Tensor::narrow(int64_t dim, int64_t start, int64_t length) const {
  return mezzo::narrow(*this, dim, start, length);
}
Tensor Tensor::unsqueeze(int64_t dim) const { return mezzo::unsqueeze(*this, dim); }
Tensor Tensor::operator[](int64_t index) const { return select(*this, 0, index); }
Tensor Tensor::sum(const Shape& dims, bool keepdim) const {
  return mezzo::sum(*this, dims, keepdim);
}
Tensor Tensor::mean(const Shape& dims, bool keepdim) const {
  return mezzo::mean(*this, dims, keepdim);
}
const Tensor& Tensor::copy_(const Tensor& source) const { return mezzo::copy_(*this, source); }

}  // namespace mezzo

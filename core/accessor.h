#pragma once

#include "mezzo/core/tensor.h"

namespace mezzo {

/// What remains of an accessor after some of its indices.
template <class T, int kRank>
class Elements {
 public:
  Elements(T* data, const int64_t* sizes, const int64_t* strides)
      : data_(data), sizes_(sizes), strides_(strides) {}

  int64_t size(int64_t dim) const { return sizes_[wrap_dim("accessor", dim, kRank)]; }
  int64_t stride(int64_t dim) const { return strides_[wrap_dim("accessor", dim, kRank)]; }
  T* data() const { return data_; }

  decltype(auto) operator[](int64_t index) const {
    MEZZO_CHECK_AS(IndexError, index >= 0 && index < *sizes_, "accessor: index ", index,
                   " is out of range for size ", *sizes_);
    if constexpr (kRank == 1) {
      return data_[index * *strides_];
    } else {
      return Elements<T, kRank - 1>(data_ + index * *strides_, sizes_ + 1, strides_ + 1);
    }
  }

 private:
  T* data_;
  const int64_t *sizes_, *strides_;
};

/// Reads and writes the elements of a CPU tensor, as `a[i][j]`, and keeps its memory alive. The
/// dtype, the rank and each index are checked. Autograd does not see a write.
template <class T, int kRank>
class Accessor : public Elements<T, kRank> {
 public:
  explicit Accessor(const Tensor& x) : Accessor(hold(x)) {}

 private:
  using Held = std::shared_ptr<TensorImpl>;

  explicit Accessor(const Held& held)
      : Elements<T, kRank>(Tensor(held).data<T>(), held->layout.shape.begin(),
                           held->layout.strides.begin()),
        held_(held) {}

  static Held hold(const Tensor& x) {
    MEZZO_CHECK(x.device().is_cpu() && x.dim() == kRank, "accessor: expected a CPU tensor of ",
                kRank, " dimensions, but got ", describe(x));
    x.data_ptr<T>();
    return x.alias(x.layout()).handle();
  }

  Held held_;
};

}  // namespace mezzo

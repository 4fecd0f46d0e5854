#include "mezzo/ops/subscript.h"

#include "mezzo/core/copy.h"
#include "mezzo/ops/arithmetic.h"
#include "mezzo/ops/convert.h"
#include "mezzo/ops/index.h"
#include "mezzo/ops/view.h"

namespace mezzo {
namespace {

/// A subscript, as the view that its integers, slices, None and ellipsis give, and the tensors that
/// then index that view.
class Subscript {
 public:
  Subscript(const Tensor& x, const Tensor::Subscripts& entries) : base(x), skipped_(x.dim()) {
    for (const indexing::TensorIndex& entry : entries) skipped_ -= dims_taken(entry);
    MEZZO_CHECK_AS(IndexError, skipped_ >= 0, "too many indices for a tensor of shape ", x.shape());
    for (const indexing::TensorIndex& entry : entries)
      std::visit([this](const auto& value) { add(value); }, entry.value);
  }

  Tensor base;
  Tensors indices;

 private:
  static int dims_taken(const indexing::TensorIndex& entry) {
    if (const auto* index = std::get_if<Tensor>(&entry.value))
      return is_mask(*index) ? index->dim() : 1;
    return static_cast<int>(std::holds_alternative<int64_t>(entry.value) ||
                            std::holds_alternative<indexing::Slice>(entry.value));
  }

  void add(std::monostate /*none*/) { base = unsqueeze(base, dim_++); }
  void add(indexing::EllipsisType /*ellipsis*/) { dim_ += std::exchange(skipped_, 0); }
  void add(int64_t position) { base = select(base, dim_, position); }
  void add(const indexing::Slice& range) {
    if (range.start != 0 || range.stop != range.kEnd || range.step != 1)
      base = slice(base, dim_, range.start, range.stop, range.step);
    ++dim_;
  }
  void add(Tensor index) {
    if (index.dim() == 0 && is_mask(index)) {
      base = unsqueeze(base, dim_);
      index = unsqueeze(index, 0);
    } else if (index.dim() == 0 && !is_floating(index.dtype())) {
      return add(index.item<int64_t>());
    }
    indices.resize(indices.size() + dim_ - covered_);
    indices.push_back(index);
    dim_ += is_mask(index) ? index.dim() : 1;
    covered_ = dim_;
  }

  /// The dimensions that an ellipsis stands for.
  int skipped_;
  /// The next dimension of `base`, and how many of them `indices` speaks for.
  int dim_ = 0, covered_ = 0;
};

}  // namespace

indexing::TensorIndex::TensorIndex(const char* text) : value(Ellipsis) {
  MEZZO_CHECK_AS(IndexError, std::string_view(text) == "...",
                 "index: the only text in a subscript is \"...\", but got \"", text, '"');
}

Tensor indexing::TensorIndex::mask_of(bool keeps) { return filled({}, keeps, kBool, kCPU); }

Tensor Tensor::index(const Subscripts& indices) const {
  const Subscript part(*this, indices);
  if (!part.indices.empty()) return mezzo::index(part.base, part.indices);
  return part.base.is(*this) ? view(shape()) : part.base;
}

const Tensor& Tensor::index_put_(const Subscripts& indices, const Operand& values,
                                 bool accumulate) const {
  const Subscript part(*this, indices);
  if (!part.indices.empty()) {
    mezzo::index_put_(part.base, part.indices, values, accumulate);
  } else if (accumulate) {
    part.base.add_(values);
  } else if (values.is_tensor()) {
    part.base.copy_(without_leading_ones(values.tensor, part.base.dim()));
  } else {
    part.base.fill_(values.scalar);
  }
  return *this;
}

}  // namespace mezzo
